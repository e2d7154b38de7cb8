#pragma once

// A process can hold the library twice, as when a plugin links the static one. Each copy has its
// own rings, so what is recorded through a copy without a recorder reaches no one.

namespace rankscope::internal {

/// Tells the other copies whether this one has a recorder.
void AnnounceRecorder(bool active) noexcept;

/// If there are other copies and any has a recorder, says so on stderr and in a note.
void WarnOfCopies() noexcept;

}  // namespace rankscope::internal
