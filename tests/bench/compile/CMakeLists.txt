rankscope_test_program(bench_pass pass.cc)
target_link_libraries(bench_pass PRIVATE rankscope)
