# The wheel holds an ordinary installed prefix.
cmake_minimum_required(VERSION 3.22)
project(rankscope_native LANGUAGES NONE)

set(RANKSCOPE_PREBUILT "" CACHE PATH "A finished build folder, to pack without compiling again")

if(RANKSCOPE_PREBUILT)
  install(SCRIPT ${RANKSCOPE_PREBUILT}/cmake_install.cmake)
else()
  enable_language(CXX)
  set(CMAKE_CXX_STANDARD 17)
  set(CMAKE_CXX_EXTENSIONS OFF)
  set(CMAKE_INSTALL_LIBDIR lib)
  # These are off in a subproject.
  set(RANKSCOPE_LLVM ON CACHE BOOL "Build the pass plugin where LLVM is found")
  set(RANKSCOPE_MPI ON CACHE BOOL "Build the capture of MPI")
  add_subdirectory(../.. rankscope)
endif()
install(SCRIPT RemoveLinks.cmake)
