# Stand-ins for libcuda, libcudart and libnccl, under the real libraries' names in lib/doubles.
# A program built against the real ones runs on these with that folder on LD_LIBRARY_PATH.
if(NOT RANKSCOPE_HAVE_CUDA)
  return()
endif()

add_custom_target(gpu_doubles)

function(rankscope_double_code target)
  rankscope_warnings(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/tests)
  target_include_directories(${target} SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
endfunction()

function(rankscope_gpu_double target folder name version)
  add_library(${target} SHARED ${ARGN})
  rankscope_double_code(${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/${folder})
  target_link_libraries(${target} PRIVATE Threads::Threads)
  add_dependencies(gpu_doubles ${target})
endfunction()

add_library(double_driver_objects OBJECT cuda/contexts.cc cuda/control.cc cuda/machine.cc
            cuda/streams.cc)
rankscope_double_code(double_driver_objects)
rankscope_unity(double_driver_objects)

rankscope_gpu_double(double_driver doubles cuda 1 $<TARGET_OBJECTS:double_driver_objects>)
# What links a double must get it even where LD_LIBRARY_PATH names the real libraries.
target_link_options(double_driver INTERFACE LINKER:--disable-new-dtags)
rankscope_gpu_double(double_old_driver doubles/old cuda 1 $<TARGET_OBJECTS:double_driver_objects>)
target_link_options(double_old_driver PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/cuda/old_driver.map)

rankscope_gpu_double(double_runtime doubles cudart ${CUDAToolkit_VERSION_MAJOR} cuda/runtime.cc)
target_link_libraries(double_runtime PUBLIC double_driver)
# The real runtime's symbols carry its file name as their version.
target_link_options(double_runtime PRIVATE LINKER:--default-symver)

if(RANKSCOPE_HAVE_NCCL)
  rankscope_gpu_double(double_nccl doubles nccl 2 nccl/api.cc nccl/fabric.cc nccl/fused_kernel.cc
                       nccl/profiler.cc)
  rankscope_unity(double_nccl)
  target_include_directories(double_nccl SYSTEM PUBLIC ${RANKSCOPE_NCCL_INCLUDE_DIR})
  target_link_libraries(double_nccl PUBLIC double_driver PRIVATE rt ${CMAKE_DL_LIBS})
endif()
