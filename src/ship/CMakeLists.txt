target_sources(rankscope_objects PRIVATE
  batcher.cc
  counter_sampler.cc
  outbox.cc
  ring_reader.cc
  row_writer.cc
  shipper.cc
  snapshot.cc
  source.cc
)
