#pragma once

#include <cstdint>

#include "capture/mpi/hooks.h"

namespace rankscope::mpi {

struct Payload {
  std::int64_t bytes = RANKSCOPE_NONE;
  rankscope_name dtype = 0;
};

/// Call once, after MPI_Init.
void LearnTypes() noexcept;

Payload Elements(std::int64_t count, MPI_Datatype type) noexcept;

/// The sum of `shares` counts, of one type or of one type each.
Payload Shares(std::int64_t shares, const int* counts, MPI_Datatype type) noexcept;
Payload Shares(std::int64_t shares, const int* counts, const MPI_Datatype* types) noexcept;

inline rankscope_call_start Describe(rankscope_kind kind, rankscope_wait wait, Payload payload,
                                     int peer = RANKSCOPE_NONE, int tag = RANKSCOPE_NONE) noexcept {
  return {sizeof(rankscope_call_start), kind, wait, peer, tag, payload.bytes, payload.dtype};
}

}  // namespace rankscope::mpi
