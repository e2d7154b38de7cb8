if(NOT RANKSCOPE_HAVE_CUDA)
  return()
endif()

# Only the driver's header is needed, and only to build: the driver itself is found at run time.
rankscope_add_library(rankscope_cuda cuda anchor.cc backlog.cc cuda.cc device.cc driver.cc
                      graph.cc poller.cc problems.cc registry.cc stream_binding.cc timer.cc
                      work.cc)
rankscope_unity(rankscope_cuda)
target_include_directories(rankscope_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(rankscope_cuda PUBLIC rankscope PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

if(RANKSCOPE_HAVE_NCCL)
  rankscope_add_library(rankscope_nccl nccl nccl.cc nccl_calls.cc nccl_plugin.cc nccl_setup.cc
                        open_group.cc)
  rankscope_unity(rankscope_nccl)
  target_link_libraries(rankscope_nccl PUBLIC rankscope_cuda RankscopeNccl::nccl CUDA::toolkit
                        PRIVATE ${CMAKE_DL_LIBS})
endif()
