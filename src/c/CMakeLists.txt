target_sources(rankscope_objects PRIVATE compile.cc)
