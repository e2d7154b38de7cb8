#include "keep/recover.h"

#include <sys/stat.h>

#include <cerrno>
#include <system_error>

#include "base/notices.h"
#include "record/box.h"
#include "record/cells.h"
#include "record/extent_pool.h"
#include "record/operation_slot.h"
#include "record/ring_pool.h"
#include "session/session.h"
#include "ship/shipper.h"

namespace rankscope::internal {
namespace {

constexpr std::chrono::seconds kDeliveryTimeout{10};

/// Returns its size too.
std::pair<char*, std::size_t> MapWhole(int file) {
  struct stat status {};
  char* memory = fstat(file, &status) == 0 ? MapMemory(file, 0, status.st_size) : nullptr;
  if (memory == nullptr) throw std::system_error(errno, std::generic_category());
  return {memory, status.st_size};
}

/// Makes the dead process's rings, and all that they refer to, this one's.
void ReviveBox(char* memory, std::size_t bytes) {
  const auto& box = *reinterpret_cast<const BoxHead*>(memory);
  const auto each = [&](Boxed kind, auto revive) {
    for (std::size_t i = 0; i < std::min<std::size_t>(box.listed, box.entries.size()); ++i) {
      const BoxHead::Entry& entry = box.entries[i];
      if (entry.kind != kind || entry.offset + entry.bytes > bytes) continue;
      revive(entry, memory + entry.offset);
    }
  };
  using Entry = const BoxHead::Entry&;
  each(Boxed::kName, [](Entry entry, char* at) { ReviveName(entry.tag, {at, entry.bytes}); });
  each(Boxed::kPool, [](Entry entry, char* at) { RevivePool(entry.tag, at); });
  each(Boxed::kRing, [](Entry, char* at) { ReviveRing(*reinterpret_cast<Ring*>(at)); });
  each(Boxed::kCommunicator, [](Entry, char* at) { CommState::Revive(at); });
  each(Boxed::kCall, [](Entry, char* at) { CallSlot::Revive(at); });
  each(Boxed::kOperation, [](Entry, char* at) { OperationSlot::Revive(at); });
  each(Boxed::kCounter, [](Entry entry, char* at) { counter_cells.Revive(NameOf(entry.tag), at); });
  each(Boxed::kGauge, [](Entry entry, char* at) { gauge_cells.Revive(NameOf(entry.tag), at); });
  each(Boxed::kWait, [](Entry entry, char* at) { wait_cells.Revive(NameOf(entry.tag), at); });
  for (std::size_t i = 0; i < box.drops.size(); ++i) CountDrop(static_cast<Drop>(i), box.drops[i]);
  if (box.overflowed) {
    SetNote("black box", "it was full, so names and open things may be missing from the last rows");
  }
}

}  // namespace

void Recover(int journal_file, int box_file, const Ending& ending, bool replaced_program) {
  auto& journal = *reinterpret_cast<JournalHead*>(MapWhole(journal_file).first);
  if (journal.checkpoint == 0) throw std::runtime_error("its black box has no checkpoint");
  Destination destination;
  Archive settings = journal.Settings(Archive::kLoad);
  destination.Transfer(settings);
  if (destination.clock_id != MonotonicClockId()) throw std::runtime_error("it had another clock");
  SetUnixOffsetNs(destination.clock_base_ns);
  // The endpoint may be a relative path. If the directory is gone, the sink will say so.
  [[maybe_unused]] const int result = chdir(destination.directory.c_str());

  const auto [box, box_bytes] = MapWhole(box_file);
  ReviveBox(box, box_bytes);
  if (replaced_program) SetNote("exec", "the process went on as another program");

  Config config;
  config.endpoint = destination.endpoint;
  config.key = destination.key;
  config.spool = destination.spool;
  config.buffer_bytes = destination.buffer_bytes + 4 * box_bytes;  // For all that the rings hold.
  config.exit_timeout = kDeliveryTimeout;
  Shipper::DeliverRemains(config, MakeSink(config), journal, ending);
}

}  // namespace rankscope::internal
