target_sources(rankscope_objects PRIVATE keep.cc process.cc recover.cc)
