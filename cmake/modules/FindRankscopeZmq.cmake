# libzmq, as the target RankscopeZmq::zmq. The name cannot clash with a host project's own module.

find_library(RANKSCOPE_ZMQ_LIBRARY NAMES zmq libzmq.so.5)
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(RankscopeZmq REQUIRED_VARS RANKSCOPE_ZMQ_LIBRARY
  REASON_FAILURE_MESSAGE "install libzmq (on Debian and Ubuntu: libzmq3-dev)")

if(RankscopeZmq_FOUND AND NOT TARGET RankscopeZmq::zmq)
  add_library(RankscopeZmq::zmq UNKNOWN IMPORTED GLOBAL)
  set_target_properties(RankscopeZmq::zmq PROPERTIES IMPORTED_LOCATION ${RANKSCOPE_ZMQ_LIBRARY})
endif()
