if(RANKSCOPE_HAVE_CUDA)
  rankscope_test_program(bench_gpu_scope gpu_scope.cc)
  target_link_libraries(bench_gpu_scope PRIVATE rankscope_cuda double_driver)
endif()
