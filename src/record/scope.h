#pragma once

#include "record/ring.h"

namespace rankscope::internal {

/// Begins a host collective, and takes a reference to its communicator if it was recorded.
/// Call it only if detail::Recording(). detail::EndScope ends it.
detail::Ticket BeginCall(CollectiveKind kind, const CallBody& call) noexcept;

/// A scope of this thread that is already over.
void AddScope(Name name, std::int64_t start_ns, std::int64_t duration_ns, Status status) noexcept;

}  // namespace rankscope::internal
