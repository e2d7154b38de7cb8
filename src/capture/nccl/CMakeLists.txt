# NCCL opens it by name. It needs neither CUDA nor NCCL to build, and its thread outlives a dlclose.
add_library(rankscope_nccl_plugin SHARED call.cc callbacks.cc links.cc member.cc plugin.cc
            tracker.cc)
rankscope_private_code(rankscope_nccl_plugin)
rankscope_unity(rankscope_nccl_plugin)
set_target_properties(rankscope_nccl_plugin PROPERTIES OUTPUT_NAME nccl-profiler-rankscope
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_options(rankscope_nccl_plugin PRIVATE -fno-plt)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Otherwise a prefetch for writing is one for reading. Older processors ignore it.
  target_compile_options(rankscope_nccl_plugin PRIVATE -mprfchw)
endif()
target_link_options(rankscope_nccl_plugin PRIVATE LINKER:-z,nodelete
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(rankscope_nccl_plugin PRIVATE rankscope Threads::Threads ${CMAKE_DL_LIBS})
rankscope_install_program(rankscope_nccl_plugin ${CMAKE_INSTALL_LIBDIR})
