# Runs after the installation. A wheel would turn each symbolic link into a copy, and each copy of
# the library that a process loads has a recorder of its own. So a library becomes one file, named
# as its soname, and the name that linkers look for becomes a linker script.

set(libraries ${CMAKE_INSTALL_PREFIX}/lib)
if(NOT EXISTS ${libraries}/librankscope.so)
  message(FATAL_ERROR "The wheel needs a build with RANKSCOPE_SHARED=ON and CMAKE_INSTALL_LIBDIR=lib.")
endif()

file(GLOB links ${libraries}/*.so)
file(GLOB exports ${libraries}/cmake/rankscope/*-targets-*.cmake)
foreach(link IN LISTS links)
  if(NOT IS_SYMLINK ${link})
    continue()
  endif()
  file(READ_SYMLINK ${link} soname)
  file(READ_SYMLINK ${libraries}/${soname} full_name)
  file(RENAME ${libraries}/${full_name} ${libraries}/${soname})
  file(REMOVE ${link})
  file(WRITE ${link} "INPUT(${soname})\n")
  foreach(export IN LISTS exports)
    file(READ ${export} text)
    string(REPLACE ${full_name} ${soname} text "${text}")
    file(WRITE ${export} "${text}")
  endforeach()
endforeach()
