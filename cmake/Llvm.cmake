# Finds LLVM and MLIR for the pass plugin, the MLIR example and their tests. The library itself
# needs neither. Sets RANKSCOPE_HAVE_LLVM and RANKSCOPE_HAVE_MLIR.
#
# It asks llvm-config, since LLVM's own CMake package needs a C compiler and several more libraries.

set(RANKSCOPE_HAVE_LLVM OFF)
set(RANKSCOPE_HAVE_MLIR OFF)
if(NOT RANKSCOPE_LLVM)
  return()
endif()

find_program(RANKSCOPE_LLVM_CONFIG NAMES llvm-config-19 llvm-config)
if(RANKSCOPE_LLVM_CONFIG)
  foreach(part version includedir libdir)
    execute_process(COMMAND ${RANKSCOPE_LLVM_CONFIG} --${part} OUTPUT_VARIABLE rankscope_llvm_${part}
                    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endforeach()
endif()
if(NOT rankscope_llvm_version MATCHES "^19\\."
   OR NOT EXISTS ${rankscope_llvm_includedir}/llvm/Passes/PassPlugin.h)
  # Forget it, so that LLVM 19 is found once it is installed.
  unset(RANKSCOPE_LLVM_CONFIG CACHE)
  message(STATUS "rankscope: no LLVM 19 (install llvm-19-dev, or set RANKSCOPE_LLVM_CONFIG): "
                 "skipping the pass plugin and the MLIR example")
  return()
endif()

set(RANKSCOPE_HAVE_LLVM ON)
add_library(RankscopeLlvm::headers INTERFACE IMPORTED)
target_include_directories(RankscopeLlvm::headers INTERFACE ${rankscope_llvm_includedir})
# As in a default build of LLVM. What is compiled so also loads into a build that has both.
target_compile_options(RankscopeLlvm::headers INTERFACE -fno-rtti -fno-exceptions)

if(EXISTS ${rankscope_llvm_libdir}/libLLVM.so)
  add_library(RankscopeLlvm::llvm INTERFACE IMPORTED)
  target_link_libraries(RankscopeLlvm::llvm INTERFACE RankscopeLlvm::headers
                        ${rankscope_llvm_libdir}/libLLVM.so)
endif()

if(TARGET RankscopeLlvm::llvm AND EXISTS ${rankscope_llvm_libdir}/libMLIR.so
   AND EXISTS ${rankscope_llvm_includedir}/mlir/Pass/Pass.h)
  set(RANKSCOPE_HAVE_MLIR ON)
  add_library(RankscopeLlvm::mlir INTERFACE IMPORTED)
  target_link_libraries(RankscopeLlvm::mlir INTERFACE ${rankscope_llvm_libdir}/libMLIR.so
                        RankscopeLlvm::llvm)
else()
  message(STATUS "rankscope: no MLIR 19 (install libmlir-19-dev): skipping the MLIR example")
endif()
