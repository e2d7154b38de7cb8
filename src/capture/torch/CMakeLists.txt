# Python loads it with ctypes. It links no part of PyTorch, so one file serves every version.
add_library(rankscope_torch MODULE calls.cc collections.cc repeats.cc stacks.cc)
target_include_directories(rankscope_torch PRIVATE ${PROJECT_SOURCE_DIR}/src)
rankscope_warnings(rankscope_torch)
set_target_properties(rankscope_torch PROPERTIES CXX_VISIBILITY_PRESET hidden
                      VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(rankscope_torch PRIVATE rankscope ${CMAKE_DL_LIBS})
rankscope_install_program(rankscope_torch ${CMAKE_INSTALL_LIBDIR})
