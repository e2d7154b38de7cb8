rankscope_unit_test(compile_test compile_timer_test.cc pass_manager_test.cc output_test.cc)
target_link_libraries(compile_test PRIVATE rankscope_internal)

# The adapters are compiled without RTTI and exceptions. Their headers are slow to compile, so they
# are not among `unit_tests`, which the sanitizers build again; nor are LLVM's libraries sanitized.
foreach(framework llvm mlir)
  if(TARGET RankscopeLlvm::${framework})
    rankscope_test_program(${framework}_test ${framework}_test.cc)
    target_compile_options(${framework}_test PRIVATE -O0)
    target_link_libraries(${framework}_test PRIVATE rankscope RankscopeLlvm::${framework}
                          GTest::gtest_main)
    add_test(NAME ${framework}_test COMMAND ${framework}_test)
    set_tests_properties(${framework}_test PROPERTIES TIMEOUT 300 LABELS llvm)
  else()
    add_test(NAME ${framework}_test COMMAND ${CMAKE_COMMAND} -E echo "skipped: no ${framework} 19")
    set_tests_properties(${framework}_test PROPERTIES SKIP_REGULAR_EXPRESSION skipped LABELS llvm)
  endif()
endforeach()
