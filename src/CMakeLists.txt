# The objects serve twice: for the library, and for tests that reach its hidden parts.
add_library(rankscope_objects OBJECT config.cc recorder.cc)
rankscope_private_code(rankscope_objects)
target_include_directories(rankscope_objects SYSTEM PRIVATE ${RANKSCOPE_CPPZMQ_INCLUDE_DIR})
target_compile_options(rankscope_objects PRIVATE -fno-semantic-interposition)
if(RANKSCOPE_NVTX_INCLUDE_DIR)
  target_include_directories(rankscope_objects SYSTEM PRIVATE ${RANKSCOPE_NVTX_INCLUDE_DIR})
  target_compile_definitions(rankscope_objects PRIVATE RANKSCOPE_HAVE_NVTX)
endif()

add_subdirectory(collective)
add_subdirectory(core)
add_subdirectory(sink)
add_subdirectory(compile)

set(RANKSCOPE_SYSTEM_LIBRARIES RankscopeZmq::zmq Threads::Threads ${CMAKE_DL_LIBS})
rankscope_add_library(rankscope rankscope $<TARGET_OBJECTS:rankscope_objects>)
target_link_libraries(rankscope PRIVATE ${RANKSCOPE_SYSTEM_LIBRARIES})
add_subdirectory(gpu)

if(RANKSCOPE_TESTS)
  add_library(rankscope_internal STATIC $<TARGET_OBJECTS:rankscope_objects>)
  target_include_directories(rankscope_internal INTERFACE ${PROJECT_SOURCE_DIR}/include
                             ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(rankscope_internal INTERFACE ${RANKSCOPE_SYSTEM_LIBRARIES}
                        fmt::fmt-header-only nlohmann_json::nlohmann_json)
endif()
add_subdirectory(monitor)
