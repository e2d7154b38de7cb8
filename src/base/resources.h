#pragma once

namespace rankscope::internal {

/// If the host has closed stdin, stdout or stderr, holds their numbers with descriptors that can be
/// neither read nor written. Otherwise ours would get them, and the host's output with them.
void HoldClosedStandardDescriptors() noexcept;

/// Throws std::system_error unless this many descriptors and threads can be had just now.
void CheckResources(int descriptors, int threads);

}  // namespace rankscope::internal
