target_sources(rankscope_objects PRIVATE
  attributes.cc
  collective.cc
  comm_state.cc
  context.cc
  counters.cc
  drops.cc
  extension.cc
  names.cc
  nvtx.cc
  op_id.cc
  operation.cc
  operation_table.cc
  publish.cc
  ring_pool.cc
  scope.cc
  switches.cc
)
