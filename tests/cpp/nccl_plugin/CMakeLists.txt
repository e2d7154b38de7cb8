if(NOT TARGET rankscope_nccl_plugin)
  return()
endif()

rankscope_unit_test(nccl_plugin_test plugin_test.cc)
target_compile_definitions(nccl_plugin_test PRIVATE PLUGIN="$<TARGET_FILE:rankscope_nccl_plugin>")
target_link_libraries(nccl_plugin_test PRIVATE rankscope Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(nccl_plugin_test rankscope_nccl_plugin)

# tests/python/nccl runs these. The first knows nothing of rankscope.
if(RANKSCOPE_HAVE_NCCL)
  rankscope_test_program(nccl_job nccl_job.cc)
  target_compile_options(nccl_job PRIVATE -O0)
  target_link_libraries(nccl_job PRIVATE double_nccl)
endif()
