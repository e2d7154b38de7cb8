# Programs on the frozen headers of an earlier release, which tests/python/packaging runs. They are
# linked by file name, since our targets would bring today's headers with them.
if(NOT RANKSCOPE_SHARED)
  return()
endif()
file(ARCHIVE_EXTRACT INPUT ${PROJECT_SOURCE_DIR}/tests/fixtures/release-0.1/include.tar.gz
     DESTINATION ${CMAKE_CURRENT_BINARY_DIR})

function(rankscope_old_program target)
  add_executable(${target} ${target}.cc)
  rankscope_warnings(${target})
  target_compile_options(${target} PRIVATE -O0)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)
  target_link_libraries(${target} PRIVATE Threads::Threads)
  foreach(library IN LISTS ARGN)
    target_link_libraries(${target} PRIVATE $<TARGET_LINKER_FILE:${library}>)
  endforeach()
  add_dependencies(${target} ${ARGN})
endfunction()

rankscope_old_program(old_program rankscope)
if(RANKSCOPE_HAVE_NCCL)
  rankscope_old_program(old_gpu_program rankscope_nccl rankscope_cuda rankscope)
  target_link_libraries(old_gpu_program PRIVATE double_nccl)
endif()
