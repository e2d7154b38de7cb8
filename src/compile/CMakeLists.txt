target_sources(rankscope_objects PRIVATE clock.cc compile_timer.cc json.cc pass_tree.cc rows.cc
               table.cc)
