# The processes that the tests in tests/python/collect point at a collector.
foreach(name delivery_worker delivery_random_rows failing_job forked_job)
  rankscope_test_program(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE rankscope::rankscope)
endforeach()
target_include_directories(delivery_random_rows PRIVATE ${PROJECT_SOURCE_DIR}/src
                                                        ${PROJECT_BINARY_DIR}/src)
target_compile_options(delivery_random_rows PRIVATE -O0)
