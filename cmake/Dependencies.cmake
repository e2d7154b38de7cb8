# Finds what the build needs, and downloads nothing. Sets RANKSCOPE_HAVE_CUDA, RANKSCOPE_HAVE_NCCL
# and RANKSCOPE_NVTX_INCLUDE_DIR.

list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR}/modules)

find_package(Threads REQUIRED)
find_package(RankscopeZmq REQUIRED)
find_path(RANKSCOPE_CPPZMQ_INCLUDE_DIR zmq.hpp REQUIRED)
if(NOT TARGET fmt::fmt-header-only)
  find_package(fmt 8 REQUIRED)
endif()
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.9 REQUIRED)
endif()

set(RANKSCOPE_HAVE_CUDA OFF)
set(RANKSCOPE_HAVE_NCCL OFF)
if(RANKSCOPE_GPU)
  find_package(CUDAToolkit 12 QUIET)
  if(CUDAToolkit_FOUND)
    set(RANKSCOPE_HAVE_CUDA ON)
    find_package(RankscopeNccl QUIET)
    set(RANKSCOPE_HAVE_NCCL ${RankscopeNccl_FOUND})
  endif()
  find_path(RANKSCOPE_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()

if(NOT RANKSCOPE_HAVE_CUDA)
  message(STATUS "rankscope: no CUDA Toolkit 12 or later: skipping rankscope::cuda and ::nccl")
elseif(NOT RANKSCOPE_HAVE_NCCL)
  message(STATUS "rankscope: no NCCL (set NCCL_ROOT): skipping rankscope::nccl")
endif()
