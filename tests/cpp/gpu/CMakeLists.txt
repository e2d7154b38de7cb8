if(NOT RANKSCOPE_HAVE_CUDA)
  add_test(NAME gpu_test COMMAND ${CMAKE_COMMAND} -E echo "skipped: no CUDA Toolkit")
  set_tests_properties(gpu_test PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

rankscope_unit_test(gpu_test capture_test.cc cuda_timer_test.cc driver_double_test.cc fault_test.cc
                    per_thread_stream_test.cc)

# tests/python/gpu runs these two, a process for each case.
rankscope_test_program(gpu_host gpu_host.cc)
rankscope_test_program(gpu_host_without_cuda gpu_host_without_cuda.cc)

if(RANKSCOPE_HAVE_NCCL)
  target_sources(gpu_test PRIVATE nccl_test.cc nccl_worker_test.cc)
  rankscope_test_program(nccl_hang nccl_hang.cc)
  target_link_libraries(nccl_hang PRIVATE rankscope_cuda double_driver)
  target_compile_definitions(gpu_host PRIVATE WITH_NCCL)
  foreach(target gpu_test gpu_host nccl_hang)
    # By file name, since the target would bring the real NCCL with it.
    target_link_libraries(${target} PRIVATE $<TARGET_LINKER_FILE:rankscope_nccl> double_nccl)
    add_dependencies(${target} rankscope_nccl)
  endforeach()
endif()
rankscope_unity(gpu_test ALONE per_thread_stream_test.cc)
target_link_libraries(gpu_test PRIVATE rankscope_cuda double_runtime)
target_link_libraries(gpu_host PRIVATE rankscope_cuda double_driver Threads::Threads)
add_dependencies(gpu_host double_old_driver)
target_link_libraries(gpu_host_without_cuda PRIVATE rankscope_cuda ${CMAKE_DL_LIBS})
