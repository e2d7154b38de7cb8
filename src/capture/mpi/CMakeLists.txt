# Preloaded into every process of a job, so it links nothing: not even the C++ runtime, which would
# displace a newer one that the program brings.
add_library(rankscope_mpi MODULE preload.cc)
rankscope_private_code(rankscope_mpi)
target_compile_options(rankscope_mpi PRIVATE -fno-exceptions -fno-rtti)
target_compile_definitions(rankscope_mpi PRIVATE
                           RANKSCOPE_LIBRARY_SONAME="$<TARGET_SONAME_FILE_NAME:rankscope>")
target_link_options(rankscope_mpi PRIVATE LINKER:--as-needed)
target_link_libraries(rankscope_mpi PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
install(TARGETS rankscope_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR})

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3 QUIET COMPONENTS CXX)
# The hooks are named for the soname of their MPI, so those for several can lie side by side.
foreach(library IN LISTS MPI_CXX_LIBRARIES)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -pT ${library} OUTPUT_VARIABLE dump ERROR_QUIET)
  if(dump MATCHES "\\.text[^\n]* PMPI_Init\n" AND dump MATCHES "SONAME +([^\n]+)")
    set(mpi_soname ${CMAKE_MATCH_1})
    set(mpi_library ${library})
  endif()
endforeach()
if(NOT mpi_soname)
  message(STATUS "rankscope: no shared MPI 3 (set MPI_CXX_COMPILER): skipping the MPI hooks")
  return()
endif()

add_library(rankscope_mpi_hooks MODULE collectives.cc communicators.cc completion.cc hooks.cc
            messages.cc payload.cc requests.cc)
rankscope_private_code(rankscope_mpi_hooks)
rankscope_unity(rankscope_mpi_hooks)
set_target_properties(rankscope_mpi_hooks PROPERTIES OUTPUT_NAME rankscope_mpi_for_${mpi_soname}
                      SUFFIX "" INSTALL_RPATH $ORIGIN)
target_include_directories(rankscope_mpi_hooks SYSTEM PRIVATE ${MPI_CXX_INCLUDE_DIRS})
target_compile_definitions(rankscope_mpi_hooks PRIVATE ${MPI_CXX_COMPILE_DEFINITIONS})
target_compile_options(rankscope_mpi_hooks PRIVATE -fno-plt)
target_link_libraries(rankscope_mpi_hooks PRIVATE rankscope ${mpi_library})
install(TARGETS rankscope_mpi_hooks DESTINATION ${CMAKE_INSTALL_LIBDIR})
add_dependencies(rankscope_mpi rankscope_mpi_hooks)
