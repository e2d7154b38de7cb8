# Programs that tests/python/host runs, each case in a process of its own.
foreach(program host_crashes host_lifecycle host_footprint host_quiet_path host_static_objects)
  rankscope_test_program(${program} ${program}.cc)
  target_link_libraries(${program} PRIVATE rankscope::rankscope Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
set_target_properties(host_lifecycle host_quiet_path PROPERTIES ENABLE_EXPORTS ON)

rankscope_test_program(host_loader host_loader.cc)
target_link_libraries(host_loader PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# The same plugin twice: with the shared library, and with the static one inside it.
add_library(host_plugin MODULE host_plugin.cc)
target_link_libraries(host_plugin PRIVATE rankscope::rankscope)
add_library(host_plugin_static MODULE host_plugin.cc)
target_link_libraries(host_plugin_static PRIVATE rankscope_internal)
target_link_options(host_plugin_static PRIVATE LINKER:--exclude-libs,ALL)

rankscope_test_program(host_with_plugin host_with_plugin.cc)
target_link_libraries(host_with_plugin PRIVATE rankscope::rankscope ${CMAKE_DL_LIBS})
