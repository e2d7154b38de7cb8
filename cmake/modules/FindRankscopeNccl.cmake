# NCCL, as the target RankscopeNccl::nccl. Looks in NCCL_ROOT, then beside the CUDA Toolkit.

find_path(RANKSCOPE_NCCL_INCLUDE_DIR nccl.h
  HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
find_library(RANKSCOPE_NCCL_LIBRARY NAMES nccl libnccl.so.2
  HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(RankscopeNccl
  REQUIRED_VARS RANKSCOPE_NCCL_LIBRARY RANKSCOPE_NCCL_INCLUDE_DIR)

if(RankscopeNccl_FOUND AND NOT TARGET RankscopeNccl::nccl)
  add_library(RankscopeNccl::nccl UNKNOWN IMPORTED GLOBAL)
  set_target_properties(RankscopeNccl::nccl PROPERTIES
    IMPORTED_LOCATION ${RANKSCOPE_NCCL_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${RANKSCOPE_NCCL_INCLUDE_DIR})
endif()
