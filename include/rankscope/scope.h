#pragma once

#include <cstddef>
#include <cstdint>

#include "rankscope/detail/cursor.h"
#include "rankscope/export.h"
#include "rankscope/name.h"
#include "rankscope/status.h"

namespace rankscope {
namespace detail {

/// Base of the types that must end on the thread, and in the frame, where they began.
class StackOnly {
 public:
  StackOnly(const StackOnly&) = delete;
  StackOnly& operator=(const StackOnly&) = delete;
  static void* operator new(std::size_t) = delete;
  static void* operator new[](std::size_t) = delete;

 protected:
  StackOnly() = default;
  ~StackOnly() = default;
};

/// One RANKSCOPE_SCOPE in the source. It needs no constructor, so it has no guard to test.
struct Site {
  const char* text;
  std::uint32_t name_id;
};

/// Ties an end to its begin. `owner` is null when the begin was not recorded.
struct Ticket {
  void* owner = nullptr;
  std::uint64_t position = 0;
};

RANKSCOPE_API extern bool recording;

inline bool Recording() noexcept { return __atomic_load_n(&recording, __ATOMIC_RELAXED); }

RANKSCOPE_HOT_API Ticket BeginScope(Site& site) noexcept;
RANKSCOPE_HOT_API Ticket BeginScope(Name name) noexcept;
RANKSCOPE_HOT_API void EndScope(Ticket ticket, Status status) noexcept;

/// BeginScope and EndScope with their common case inline. `name` is the id of `what`, or else 0.
template <typename What>
[[gnu::always_inline]] inline Ticket Begin(What& what,
                                           [[maybe_unused]] std::uint32_t name) noexcept {
#ifdef RANKSCOPE_INLINE_SCOPES
  Cursor* cursor = OwnCursor();
  const std::uint64_t claimed = cursor->claimed + 2;
  const std::uint64_t limit = __atomic_load_n(&cursor->limit, __ATOMIC_RELAXED);
  if (__builtin_expect(name != 0 && claimed <= limit, true)) {
    cursor->claimed = claimed;
    return {cursor, Stamp(*cursor, name, /*prefetch=*/true)};
  }
#endif
  return BeginScope(what);
}

[[gnu::always_inline]] inline void End(Ticket ticket, Status status) noexcept {
#ifdef RANKSCOPE_INLINE_SCOPES
  if (Cursor* cursor = OwnCursor(); __builtin_expect(ticket.owner == cursor, true)) {
    const std::uint64_t kind = kEndRecord | std::uint64_t{static_cast<std::uint8_t>(status)} << 8;
    Stamp(*cursor, static_cast<std::uint32_t>(ticket.position) | kind << 32, /*prefetch=*/false);
    return;
  }
#endif
  EndScope(ticket, status);
}

}  // namespace detail

/// Times the host from its construction to its destruction, as one row of spans.csv.
///
/// Never blocks, throws or allocates. A scope that an exception leaves has the status `threw`.
/// It must end on the thread where it began: for work that moves between threads use an Operation.
class ScopedTimer : detail::StackOnly {
 public:
  [[gnu::always_inline]] explicit ScopedTimer(Name name) noexcept {
    if (detail::Recording()) ticket_ = detail::Begin(name, name.id());
  }
  [[gnu::always_inline]] explicit ScopedTimer(detail::Site& site) noexcept {
    if (!detail::Recording()) return;
    ticket_ = detail::Begin(site, __atomic_load_n(&site.name_id, __ATOMIC_ACQUIRE));
  }
  [[gnu::always_inline]] ~ScopedTimer() {
    if (ticket_.owner != nullptr) detail::End(ticket_, status_);
  }

  /// Gives the row the status `failed`.
  void Fail() noexcept { status_ = Status::kFailed; }

 private:
  mutable detail::Ticket ticket_;  // Or GCC keeps a const timer in memory, even while it is off.
  Status status_ = Status::kOk;
};

}  // namespace rankscope

/// Times the rest of the enclosing block under a name that is a string literal.
#ifdef RANKSCOPE_DISABLE
#define RANKSCOPE_SCOPE(literal) static_cast<void>(sizeof("" literal))
#else
#define RANKSCOPE_SCOPE(literal) RANKSCOPE_DETAIL_SCOPE(literal, __COUNTER__)
#define RANKSCOPE_DETAIL_SCOPE(literal, n) RANKSCOPE_DETAIL_NUMBERED_SCOPE(literal, n)
// The site is in a lambda so that its symbol does not hold `n`, which differs between the
// translation units that include one inline function.
#define RANKSCOPE_DETAIL_NUMBERED_SCOPE(literal, n)                                       \
  const ::rankscope::ScopedTimer rankscope_scope_##n([]() -> ::rankscope::detail::Site& { \
    static ::rankscope::detail::Site rankscope_site{"" literal, 0};                       \
    return rankscope_site;                                                                \
  }())
#endif
