target_sources(rankscope_objects PRIVATE clock.cc compile_timer.cc json.cc pass_tree.cc rows.cc
               table.cc)

if(RANKSCOPE_HAVE_LLVM)
  add_subdirectory(plugin)
endif()
