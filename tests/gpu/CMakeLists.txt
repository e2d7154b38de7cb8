if(NOT RANKSCOPE_HAVE_NCCL)
  add_test(NAME gpu_conformance COMMAND ${CMAKE_COMMAND} -E echo "skipped: no CUDA Toolkit or NCCL")
  set_tests_properties(gpu_conformance PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

# Linked with the real libraries. tests/python/gpu runs the same program on the doubles.
rankscope_test_program(gpu_conformance capture_checks.cc check.cc event_checks.cc
                       lifetime_checks.cc main.cc nccl_checks.cc nvml_checks.cc rig.cc
                       sharing_checks.cc)
rankscope_unity(gpu_conformance)
target_compile_options(gpu_conformance PRIVATE -O1)
target_link_libraries(gpu_conformance PRIVATE rankscope_nccl CUDA::cudart Threads::Threads
                      ${CMAKE_DL_LIBS})
add_dependencies(gpu_conformance gpu_doubles)
add_dependencies(unit_tests gpu_conformance)
add_test(NAME gpu_conformance_on_hardware COMMAND gpu_conformance)
set_tests_properties(gpu_conformance_on_hardware PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1800)

# What tests/gpu/bundle copies.
if(RANKSCOPE_SHARED AND TARGET reshard)
  add_library(gpu_kit_timer MODULE kit_timer.cc)
  rankscope_warnings(gpu_kit_timer)
  target_link_libraries(gpu_kit_timer PRIVATE rankscope_cuda)
  add_custom_target(gpu_kit)
  add_dependencies(gpu_kit gpu_conformance gpu_kit_timer reshard rankscope-monitor rankscope_torch
                   rankscope_nccl_plugin)
endif()
