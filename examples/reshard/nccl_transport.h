#pragma once

#include <memory>
#include <string>

#include "transport.h"

// Defined in nccl_transport.cc, or in no_nccl.cc for a build without CUDA and NCCL.
// These initialise CUDA, so a process that calls them must not fork afterwards.

namespace reshard {

/// Empty if this host has a GPU for each rank.
std::string WhyNotNccl(int ranks);

/// The bytes of a new ncclUniqueId.
std::string MakeNcclId();

/// Takes the GPU with the ordinal `gpu`, and waits for the other ranks to join.
std::unique_ptr<Transport> JoinNccl(const std::string& id, int rank, int ranks, int gpu);

}  // namespace reshard
