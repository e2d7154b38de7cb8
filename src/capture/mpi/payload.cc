#include "capture/mpi/payload.h"

#include <array>
#include <numeric>

namespace rankscope::mpi {
namespace {

struct KnownType {
  MPI_Datatype type;
  Payload one;
};

std::array<KnownType, 18> known;

template <typename T>
KnownType Known(MPI_Datatype type, const char* name) noexcept {
  return {type, {sizeof(T), rankscope_name_of(name)}};
}

}  // namespace

void LearnTypes() noexcept {
  static_assert(sizeof(int) == 4 && sizeof(long) == 8);
  known = {
      Known<double>(MPI_DOUBLE, "float64"),
      Known<int>(MPI_INT, "int32"),
      Known<char>(MPI_BYTE, "uint8"),
      Known<float>(MPI_FLOAT, "float32"),
      Known<char>(MPI_CHAR, "int8"),
      Known<long>(MPI_LONG, "int64"),
      Known<long>(MPI_LONG_LONG, "int64"),
      Known<long>(MPI_INT64_T, "int64"),
      Known<int>(MPI_INT32_T, "int32"),
      Known<int>(MPI_UNSIGNED, "uint32"),
      Known<int>(MPI_UINT32_T, "uint32"),
      Known<long>(MPI_UNSIGNED_LONG, "uint64"),
      Known<long>(MPI_UNSIGNED_LONG_LONG, "uint64"),
      Known<long>(MPI_UINT64_T, "uint64"),
      Known<char>(MPI_UNSIGNED_CHAR, "uint8"),
      Known<char>(MPI_UINT8_T, "uint8"),
      Known<char>(MPI_INT8_T, "int8"),
      Known<char>(MPI_PACKED, "uint8"),
  };
}

Payload Elements(std::int64_t count, MPI_Datatype type) noexcept {
  if (count < 0) return {};
  for (const KnownType& entry : known) {
    if (entry.type == type) return {count * entry.one.bytes, entry.one.dtype};
  }
  if (count == 0) return {0, 0};
  // Asking about these would be fatal, where the program's own call may just return an error.
  if (type == MPI_DATATYPE_NULL || type == MPI_Datatype()) return {};
  MPI_Count size = 0;
  return PMPI_Type_size_x(type, &size) == MPI_SUCCESS ? Payload{count * size, 0} : Payload();
}

Payload Shares(std::int64_t shares, const int* counts, MPI_Datatype type) noexcept {
  if (counts == nullptr) return {};
  return Elements(std::accumulate(counts, counts + shares, std::int64_t{0}), type);
}

Payload Shares(std::int64_t shares, const int* counts, const MPI_Datatype* types) noexcept {
  if (counts == nullptr || types == nullptr) return {};
  Payload all{0, 0};
  for (int i = 0; i < shares; ++i) {
    const std::int64_t bytes = Elements(counts[i], types[i]).bytes;
    if (bytes < 0) return {};
    all.bytes += bytes;
  }
  return all;
}

}  // namespace rankscope::mpi
