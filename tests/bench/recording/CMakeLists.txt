function(rankscope_recording_benchmark target)
  rankscope_test_program(${target} ${target}.cc)
  target_link_libraries(${target} PRIVATE Threads::Threads ${ARGN})
  target_include_directories(${target} SYSTEM PRIVATE ${RANKSCOPE_CPPZMQ_INCLUDE_DIR})
endfunction()

rankscope_recording_benchmark(bench_scopes rankscope::rankscope)
rankscope_recording_benchmark(bench_subscriber RankscopeZmq::zmq nlohmann_json::nlohmann_json)
rankscope_recording_benchmark(peer_json RankscopeZmq::zmq nlohmann_json::nlohmann_json)

find_library(RANKSCOPE_LTTNG_LIBRARY lttng-ust)
if(RANKSCOPE_LTTNG_LIBRARY)
  rankscope_recording_benchmark(peer_lttng ${RANKSCOPE_LTTNG_LIBRARY} ${CMAKE_DL_LIBS})
endif()

find_library(RANKSCOPE_PROMETHEUS_LIBRARY prometheus-cpp-core)
if(RANKSCOPE_PROMETHEUS_LIBRARY)
  rankscope_recording_benchmark(peer_prometheus ${RANKSCOPE_PROMETHEUS_LIBRARY})
endif()

# Where tests/bench/run installs it. It comes with a newer C++ runtime, which it must be linked to.
set(otel ${PROJECT_BINARY_DIR}/peers/opentelemetry)
if(EXISTS ${otel}/lib/libopentelemetry_trace.so)
  rankscope_recording_benchmark(peer_opentelemetry opentelemetry_trace opentelemetry_resources
                                opentelemetry_common)
  target_include_directories(peer_opentelemetry SYSTEM PRIVATE ${otel}/include)
  target_link_directories(peer_opentelemetry PRIVATE ${otel}/lib)
endif()
