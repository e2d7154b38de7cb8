target_sources(rankscope_objects PRIVATE
  batcher.cc
  counter_sampler.cc
  cpu_meter.cc
  journal.cc
  outbox.cc
  ring_reader.cc
  row_writer.cc
  shipper.cc
  snapshot.cc
  source.cc
  thread_watch.cc
)
