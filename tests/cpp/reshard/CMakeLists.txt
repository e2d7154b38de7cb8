if(TARGET reshard_passes)
  rankscope_unit_test(reshard_test reshard_test.cc)
  target_link_libraries(reshard_test PRIVATE reshard_passes)
endif()
