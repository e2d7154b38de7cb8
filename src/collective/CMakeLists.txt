target_sources(rankscope_objects PRIVATE collective.cc)
