find_package(GTest REQUIRED)

# A program that tests or benchmarks run. It links nothing by itself.
function(rankscope_test_program target)
  add_executable(${target} ${ARGN})
  rankscope_warnings(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
endfunction()

# A GoogleTest program, as one CTest test. `ninja unit_tests` builds them all, and they also run
# under the sanitizers. Test code is not optimised, which halves its build time.
add_custom_target(unit_tests)
function(rankscope_unit_test target)
  rankscope_test_program(${target} ${ARGN})
  target_compile_options(${target} PRIVATE -O0)
  target_link_libraries(${target} PRIVATE GTest::gtest_main)
  add_test(NAME ${target} COMMAND ${target})
  set_tests_properties(${target} PROPERTIES TIMEOUT 300)
  add_dependencies(unit_tests ${target})
endfunction()

# Each area has a folder with a CMakeLists.txt. The doubles come first, since others link them.
file(GLOB areas CONFIGURE_DEPENDS doubles/CMakeLists.txt doubles/*/CMakeLists.txt)
file(GLOB others CONFIGURE_DEPENDS cpp/*/CMakeLists.txt gpu/CMakeLists.txt bench/*/CMakeLists.txt)
foreach(area IN LISTS areas others)
  cmake_path(GET area PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
