# The headers, the files for find_package and pkg-config, and CPack. No path in them is absolute,
# so an installed prefix can be moved.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rankscope)
install(DIRECTORY include/rankscope TYPE INCLUDE)
install(FILES LICENSE README.md DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/rankscope)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/rankscope)

configure_package_config_file(cmake/rankscope-config.cmake.in rankscope-config.cmake
                              INSTALL_DESTINATION ${package_dir})
# Every release keeps the API of the ones before it.
write_basic_package_version_file(rankscope-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/rankscope-config.cmake
              ${PROJECT_BINARY_DIR}/rankscope-config-version.cmake
              cmake/modules/FindRankscopeNccl.cmake cmake/modules/FindRankscopeZmq.cmake
        DESTINATION ${package_dir})

function(rankscope_pkg_config name requires libraries)
  set(here ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
  file(RELATIVE_PATH to_includes ${here} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/rankscope.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

if(RANKSCOPE_SHARED)
  rankscope_pkg_config(rankscope "" -lrankscope)
else()
  get_target_property(runtime rankscope RANKSCOPE_CXX_RUNTIME)
  list(TRANSFORM runtime PREPEND " -l")
  list(JOIN runtime "" runtime)
  # By its file name, since a plain -lzmq would need libzmq's development package.
  rankscope_pkg_config(rankscope "" "-lrankscope -l:libzmq.so.5 -pthread -ldl${runtime}")
endif()
if(TARGET rankscope_cuda)
  rankscope_pkg_config(rankscope-cuda rankscope -lrankscope_cuda)
endif()
if(TARGET rankscope_nccl)
  rankscope_pkg_config(rankscope-nccl rankscope-cuda "-lrankscope_nccl -lnccl")
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB TGZ)
  set(CPACK_PACKAGE_CONTACT "The rankscope project")
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  # Listed by hand, to leave out NCCL: only those who link rankscope::nccl need it.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6, libstdc++6, libzmq5")
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  include(CPack)
endif()
