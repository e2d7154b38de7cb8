# Each is a libnvidia-ml.so.1 in a folder of its own under lib/doubles, for LD_LIBRARY_PATH.
foreach(double nvml nvml_old)
  add_library(${double}_double SHARED nvml_double.cc)
  rankscope_warnings(${double}_double)
  set_target_properties(${double}_double PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/doubles/${double})
endforeach()
target_compile_definitions(nvml_old_double PRIVATE OLD_DRIVER)
