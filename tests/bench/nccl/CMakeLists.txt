if(TARGET rankscope_nccl_plugin)
  rankscope_test_program(bench_nccl_callbacks callbacks.cc)
  target_compile_definitions(bench_nccl_callbacks PRIVATE
                             PLUGIN="$<TARGET_FILE:rankscope_nccl_plugin>")
  target_link_libraries(bench_nccl_callbacks PRIVATE rankscope ${CMAKE_DL_LIBS})
  add_dependencies(bench_nccl_callbacks rankscope_nccl_plugin)
endif()
