target_sources(rankscope_objects PRIVATE drops.cc)
