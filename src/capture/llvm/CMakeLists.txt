# It links no LLVM library: the compiler that loads it has one, and a second would clash. It has no
# export map, because llvm::Any knows a type by a symbol that must resolve to the host's.
add_library(rankscope_llvm_plugin MODULE plugin.cc)
rankscope_warnings(rankscope_llvm_plugin)
set_target_properties(rankscope_llvm_plugin PROPERTIES PREFIX "" VISIBILITY_INLINES_HIDDEN ON)
target_compile_definitions(rankscope_llvm_plugin PRIVATE RANKSCOPE_VERSION_TEXT="${PROJECT_VERSION}")
target_link_libraries(rankscope_llvm_plugin PRIVATE rankscope RankscopeLlvm::headers
                      ${CMAKE_DL_LIBS})
rankscope_install_program(rankscope_llvm_plugin ${CMAKE_INSTALL_LIBDIR})
