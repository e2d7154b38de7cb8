#pragma once

// How the other parts of the library (compile, collective, gpu, monitor) record. Nothing here
// blocks, throws, or allocates once the calling thread has its ring.

#include <cstdint>

#include "rankscope/context.h"
#include "rankscope/export.h"
#include "rankscope/name.h"
#include "rankscope/scope.h"
#include "wire/rows.h"

namespace rankscope::internal {

/// True while a Recorder ships rows and is switched on. Test it before building a row.
RANKSCOPE_API bool Publishing() noexcept;

/// Copies a row of one of the batch tables, and its text, into this thread's ring. Text over
/// 16 KiB is cut. A null `rank` becomes the process's. Returns false if the row was dropped, which
/// is counted, or if no Recorder ships. It works while recording is switched off, so that work
/// that began before still ends as a row.
template <typename Row>
RANKSCOPE_API bool Publish(const Row& row) noexcept;

/// Whether a row of up to `bytes`, text included, would fit this thread's ring now. The library's
/// own threads can wait for this and so lose nothing in a burst; the host's threads never wait.
RANKSCOPE_API bool CanPublish(std::size_t bytes) noexcept;

enum class Mark : std::uint8_t { kCompile, kPass, kWait };

/// Shows something as open in heartbeats, and as an NVTX range, but yields no row. Call it only if
/// detail::Recording(). If the ticket has an owner, give it to detail::EndScope on this thread.
RANKSCOPE_API detail::Ticket BeginMark(Mark mark, Name name) noexcept;

/// The OS's id of this thread, cached.
RANKSCOPE_API std::int32_t ThreadId() noexcept;

}  // namespace rankscope::internal
