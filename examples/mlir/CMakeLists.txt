if(RANKSCOPE_HAVE_MLIR)
  add_executable(mlir_lower lower.cc)
  rankscope_warnings(mlir_lower)
  # All the work is in libMLIR, and optimising its headers would double the build time.
  target_compile_options(mlir_lower PRIVATE -O0)
  target_link_libraries(mlir_lower PRIVATE rankscope::rankscope RankscopeLlvm::mlir)
endif()
