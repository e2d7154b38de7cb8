target_sources(rankscope_objects PRIVATE config.cc recorder.cc session.cc)
