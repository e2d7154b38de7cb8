# How this project's targets are set up. No flag here reaches a consumer.

# Warnings, for any target of ours.
function(rankscope_warnings target)
  target_compile_features(${target} PRIVATE cxx_std_17)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow
                         $<$<BOOL:${RANKSCOPE_WERROR}>:-Werror>)
endfunction()

# fmt and nlohmann_json are compiled in, so neither the host process nor a static consumer needs them.
function(rankscope_compiled_in target scope)
  foreach(dependency fmt::fmt-header-only nlohmann_json::nlohmann_json)
    target_include_directories(${target} SYSTEM ${scope}
                               $<TARGET_PROPERTY:${dependency},INTERFACE_INCLUDE_DIRECTORIES>)
  endforeach()
endfunction()

# For a target built from src/: hidden symbols and the private headers.
function(rankscope_private_code target)
  rankscope_warnings(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON
                        CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include
                             ${PROJECT_SOURCE_DIR}/src ${PROJECT_BINARY_DIR}/src)
  target_compile_definitions(${target} PRIVATE RANKSCOPE_VERSION_TEXT="${PROJECT_VERSION}")
  rankscope_compiled_in(${target} PRIVATE)
endfunction()

# Most of a file's time goes into the standard library's headers, so a target's files are compiled
# as one for each folder. Those named after ALONE are left out, and those after TOGETHER form one more.
function(rankscope_unity target)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "ALONE;TOGETHER")
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${RANKSCOPE_UNITY} UNITY_BUILD_MODE GROUP)
  # GCC takes a file that is included for a header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cc$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(RELATIVE_PATH source OUTPUT_VARIABLE name)
    cmake_path(GET name PARENT_PATH group)
    if(name IN_LIST given_TOGETHER)
      set(group together)
    endif()
    if(NOT name IN_LIST given_ALONE)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP all_${group})
    endif()
  endforeach()
endfunction()

# rankscope_add_library(rankscope_cuda cuda SOURCES...) makes and installs rankscope::cuda.
# It has an export set of its own, so a consumer loads only the parts whose dependencies it has.
function(rankscope_add_library target exported_name)
  if(RANKSCOPE_SHARED)
    add_library(${target} SHARED ${ARGN})
    # nodelete: threads and exit handlers outlive a plugin that brought the library in.
    target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions
                        LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
  else()
    add_library(${target} STATIC ${ARGN})
  endif()
  add_library(rankscope::${exported_name} ALIAS ${target})
  rankscope_private_code(${target})
  target_compile_features(${target} PUBLIC cxx_std_17)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${exported_name} INSTALL_RPATH $ORIGIN
                        VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  install(TARGETS ${target} EXPORT ${target}-targets)
  install(EXPORT ${target}-targets NAMESPACE rankscope::
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/rankscope)
endfunction()

# Installs a program or plugin so that it finds the libraries wherever the prefix is moved.
function(rankscope_install_program target destination)
  set(from ${destination})
  cmake_path(ABSOLUTE_PATH from BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH libraries ${from} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/${libraries})
  install(TARGETS ${target} DESTINATION ${destination})
endfunction()
