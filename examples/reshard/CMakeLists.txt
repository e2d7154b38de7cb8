# The compiler and the job reader, which know nothing of telemetry.
add_library(reshard_passes STATIC job.cc layout.cc passes.cc)
rankscope_warnings(reshard_passes)
target_include_directories(reshard_passes INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(reshard_passes PRIVATE nlohmann_json::nlohmann_json)

add_executable(reshard agent.cc channel.cc cluster.cc compiler.cc main.cc options.cc
               shm_transport.cc worker.cc)
rankscope_warnings(reshard)
target_link_libraries(reshard PRIVATE reshard_passes rankscope::rankscope Threads::Threads)
set_source_files_properties(options.cc PROPERTIES COMPILE_DEFINITIONS
  RESHARD_DEFAULT_JOB="${CMAKE_CURRENT_SOURCE_DIR}/jobs/gpt2-small.json")

if(TARGET rankscope::nccl)
  target_sources(reshard PRIVATE nccl_transport.cc)
  target_link_libraries(reshard PRIVATE rankscope::cuda rankscope::nccl CUDA::cudart)
else()
  target_sources(reshard PRIVATE no_nccl.cc)
endif()
rankscope_unity(reshard ALONE options.cc)
