# The objects serve twice: for the library, and for tests that reach its hidden parts.
add_library(rankscope_objects OBJECT)
rankscope_private_code(rankscope_objects)
target_include_directories(rankscope_objects SYSTEM PRIVATE ${RANKSCOPE_CPPZMQ_INCLUDE_DIR})
target_compile_options(rankscope_objects PRIVATE -fno-semantic-interposition)
if(RANKSCOPE_NVTX_INCLUDE_DIR)
  target_include_directories(rankscope_objects SYSTEM PRIVATE ${RANKSCOPE_NVTX_INCLUDE_DIR})
  target_compile_definitions(rankscope_objects PRIVATE RANKSCOPE_HAVE_NVTX)
endif()

foreach(part base wire record ship sink compile session keep c)
  add_subdirectory(${part})
endforeach()
# The files that use JSON share its templates. A scope's code stays as it was tuned.
rankscope_unity(rankscope_objects ALONE base/format.cc record/scope.cc
                TOGETHER compile/json.cc record/attributes.cc ship/batcher.cc ship/source.cc
                         sink/memory_sink.cc wire/encoder.cc)

set(RANKSCOPE_SYSTEM_LIBRARIES RankscopeZmq::zmq Threads::Threads ${CMAKE_DL_LIBS})
rankscope_add_library(rankscope rankscope $<TARGET_OBJECTS:rankscope_objects>)
target_link_libraries(rankscope PRIVATE ${RANKSCOPE_SYSTEM_LIBRARIES})
if(NOT RANKSCOPE_SHARED)
  # A C compiler does not link the C++ runtime by itself.
  set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
  list(FILTER cxx_runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
  target_link_libraries(rankscope INTERFACE "$<$<LINK_LANGUAGE:C>:${cxx_runtime}>")
  set_target_properties(rankscope PROPERTIES RANKSCOPE_CXX_RUNTIME "${cxx_runtime}")
endif()
add_subdirectory(gpu)
if(RANKSCOPE_SHARED AND RANKSCOPE_MPI)
  add_subdirectory(capture/mpi)
endif()
if(RANKSCOPE_SHARED)
  add_subdirectory(capture/nccl)
  add_subdirectory(capture/torch)
endif()
if(RANKSCOPE_HAVE_LLVM)
  add_subdirectory(capture/llvm)
endif()

if(RANKSCOPE_TESTS)
  add_library(rankscope_internal STATIC $<TARGET_OBJECTS:rankscope_objects>)
  target_include_directories(rankscope_internal INTERFACE ${PROJECT_SOURCE_DIR}/include
                             ${PROJECT_SOURCE_DIR}/src ${PROJECT_BINARY_DIR}/src)
  rankscope_compiled_in(rankscope_internal INTERFACE)
  target_link_libraries(rankscope_internal INTERFACE ${RANKSCOPE_SYSTEM_LIBRARIES})
endif()
add_subdirectory(monitor)
