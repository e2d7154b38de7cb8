rankscope_unit_test(core_test
  c_interface_test.cc call_test.cc collective_test.cc config_test.cc counters_test.cc delivery_test.cc operation_test.cc
  inline_step.cc reuse_test.cc scope_test.cc zmq_sink_test.cc)
rankscope_unity(core_test ALONE inline_step.cc)
target_link_libraries(core_test PRIVATE rankscope_internal)

rankscope_test_program(wire_fixture wire_fixture.cc)
target_link_libraries(wire_fixture PRIVATE rankscope_internal)
