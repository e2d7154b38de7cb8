#pragma once

#include <cstdint>
#include <string_view>

namespace rankscope::nccl_plugin {

struct DataType {
  std::string_view theirs;
  const char* ours;
  std::int64_t bytes;
};
inline constexpr DataType kDataTypes[] = {
    {"ncclFloat32", "float32", 4},
    {"ncclBfloat16", "bfloat16", 2},
    {"ncclFloat16", "float16", 2},
    {"ncclInt8", "int8", 1},
    {"ncclUint8", "uint8", 1},
    {"Unknown", "uint8", 1},  // The one type that NCCL has no word for.
    {"ncclInt32", "int32", 4},
    {"ncclUint32", "uint32", 4},
    {"ncclInt64", "int64", 8},
    {"ncclUint64", "uint64", 8},
    {"ncclFloat64", "float64", 8},
    {"ncclFloat8e4m3", "float8_e4m3", 1},
    {"ncclFloat8e5m2", "float8_e5m2", 1},
};

}  // namespace rankscope::nccl_plugin
