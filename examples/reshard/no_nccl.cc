#include <stdexcept>

#include "nccl_transport.h"

namespace reshard {

std::string WhyNotNccl(int /*ranks*/) { return "built without CUDA and NCCL"; }

std::string MakeNcclId() { throw std::logic_error(WhyNotNccl(0)); }

std::unique_ptr<Transport> JoinNccl(const std::string& /*id*/, int /*rank*/, int ranks,
                                    int /*gpu*/) {
  throw std::logic_error(WhyNotNccl(ranks));
}

}  // namespace reshard
