target_sources(rankscope_objects PRIVATE calls.cc compile.cc scopes.cc session.cc watcher.cc)
