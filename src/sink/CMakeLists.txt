target_sources(rankscope_objects PRIVATE
  address_list.cc
  endpoint.cc
  file_sink.cc
  memory_sink.cc
  publisher.cc
  sink.cc
  zmq_sink.cc
)
