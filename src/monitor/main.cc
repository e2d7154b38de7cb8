#include "monitor/monitor.h"

int main(int argc, char** argv) { return rankscope::monitor::Main(argc, argv); }
