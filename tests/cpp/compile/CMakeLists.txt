rankscope_unit_test(compile_test c_compile_test.cc compile_timer_test.cc output_test.cc
                    pass_manager_test.cc planner_shapes_test.cc)
rankscope_unity(compile_test)
target_link_libraries(compile_test PRIVATE rankscope_internal)

rankscope_unit_test(no_exceptions_test no_exceptions_test.cc)
target_compile_options(no_exceptions_test PRIVATE -fno-exceptions -fno-rtti)
target_link_libraries(no_exceptions_test PRIVATE rankscope)

# The adapters are compiled as LLVM's users do: no RTTI, no exceptions, hidden symbols. They are not
# among `unit_tests`, which the sanitizers build again, since LLVM's libraries are not sanitized.
foreach(framework llvm mlir)
  if(TARGET RankscopeLlvm::${framework})
    rankscope_test_program(${framework}_test ${framework}_test.cc)
    target_compile_options(${framework}_test PRIVATE -O0 -fvisibility=hidden)
    target_link_libraries(${framework}_test PRIVATE rankscope RankscopeLlvm::${framework}
                          GTest::gtest_main)
    add_test(NAME ${framework}_test COMMAND ${framework}_test)
    set_tests_properties(${framework}_test PROPERTIES TIMEOUT 300 LABELS llvm)
  else()
    add_test(NAME ${framework}_test COMMAND ${CMAKE_COMMAND} -E echo "skipped: no ${framework} 19")
    set_tests_properties(${framework}_test PROPERTIES SKIP_REGULAR_EXPRESSION skipped LABELS llvm)
  endif()
endforeach()
