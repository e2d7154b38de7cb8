add_library(rankscope_monitor_objects OBJECT
  child.cc
  file.cc
  keeper.cc
  monitor.cc
  node_lock.cc
  node_sampling.cc
  options.cc
  ports.cc
  sample.cc
  sampler.cc
  signals.cc
  text.cc
  outputs/csv_file.cc
  outputs/folder_output.cc
  outputs/printer.cc
  outputs/summary.cc
  sources/amdgpu_source.cc
  sources/nic_source.cc
  sources/nvidia_smi.cc
  sources/nvidia_source.cc
  sources/nvml_api.cc
  sources/nvml_device.cc
  sources/smi_table.cc
)
rankscope_private_code(rankscope_monitor_objects)
rankscope_unity(rankscope_monitor_objects)

add_executable(rankscope-monitor main.cc)
rankscope_private_code(rankscope-monitor)
target_link_libraries(rankscope-monitor PRIVATE rankscope_monitor_objects rankscope
                      Threads::Threads ${CMAKE_DL_LIBS})
rankscope_install_program(rankscope-monitor ${CMAKE_INSTALL_BINDIR})

if(NOT EXISTS ${RANKSCOPE_NVTX_INCLUDE_DIR}/nvtx3/nvToolsExtCounters.h)
  message(STATUS "rankscope: no NVTX with counters (CUDA 13): skipping the Nsight Systems plugin")
  return()
endif()

# The library is linked in, so that the folder still works when copied into nsys's own.
set(plugin_folder nsys-plugins/rankscope)
add_executable(rankscope-nsys-plugin nsys_main.cc outputs/nvtx_output.cc)
rankscope_private_code(rankscope-nsys-plugin)
target_include_directories(rankscope-nsys-plugin SYSTEM PRIVATE ${RANKSCOPE_NVTX_INCLUDE_DIR})
target_link_libraries(rankscope-nsys-plugin PRIVATE rankscope_monitor_objects rankscope_objects
                      ${RANKSCOPE_SYSTEM_LIBRARIES})
set_target_properties(rankscope-nsys-plugin PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/${plugin_folder})
configure_file(nsys-plugin.yaml ${PROJECT_BINARY_DIR}/lib/${plugin_folder}/nsys-plugin.yaml
               COPYONLY)
install(TARGETS rankscope-nsys-plugin DESTINATION ${CMAKE_INSTALL_LIBDIR}/${plugin_folder})
install(FILES nsys-plugin.yaml DESTINATION ${CMAKE_INSTALL_LIBDIR}/${plugin_folder})
