rankscope_test_program(collector_load collector_load.cc)
    target_include_directories(collector_load SYSTEM PRIVATE ${RANKSCOPE_CPPZMQ_INCLUDE_DIR})
        target_link_libraries(collector_load PRIVATE rankscope_internal)
