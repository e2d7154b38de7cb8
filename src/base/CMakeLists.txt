target_sources(rankscope_objects PRIVATE
  clock.cc
  collectors.cc
  fork.cc
  format.cc
  mapping.cc
  notices.cc
  random.cc
  resources.cc
  thread.cc
  ticks.cc
)
