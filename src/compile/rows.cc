#include "compile/rows.h"

#include "compile/hash_text.h"
#include "record/publish.h"
#include "record/ring_pool.h"

namespace rankscope::internal {
namespace {

/// A pass's row fills four cache lines, which the shipper's core had last. Asking for those of the
/// rows to come hides that wait.
void PrefetchRing() noexcept {
  for (std::uint64_t slot = 64; slot < 80; slot += 4) thread_state.ring->Prefetch(slot);
}

}  // namespace

void PublishCompile(const CompileMetrics& metrics, const CompileDetails& details,
                    std::optional<int> rank) noexcept {
  OpId::TextBuffer op_buffer;
  const std::string_view op = metrics.op.Format(op_buffer);
  const auto stamped = [&](auto row) {
    row.rank = OrNull<I32>(rank);
    row.op = op;
    row.compile = metrics.compile;
    return row;
  };

  const HashText plan_hash(metrics.plan_hash);
  CompileRow compile = stamped(CompileRow());
  compile.name = metrics.name;
  compile.start_ns = metrics.start_ns;
  compile.duration_ns = metrics.duration_ns;
  if (metrics.instructions) compile.participants = static_cast<I64>(metrics.participants.size());
  compile.instructions = OrNull<I64>(metrics.instructions);
  compile.plan_hash = plan_hash.view();
  compile.status = ToString(metrics.status);
  compile.reason = details.reason;
  Publish(compile);

  PassRow row = stamped(PassRow());
  for (const PassTiming& pass : metrics.passes) {
    PrefetchRing();
    const HashText ir_hash(pass.ir_hash);
    row.path = pass.path;
    row.name = pass.name;
    row.position = static_cast<I32>(pass.position);
    row.parent = OrNull<I32>(pass.parent);
    row.kind = ToString(pass.kind);
    row.runs = pass.runs;
    row.start_ns = pass.start_ns;
    row.duration_ns = pass.duration_ns;
    row.self_ns = pass.self_ns;
    row.summed_ns = pass.summed_ns;
    row.max_ns = pass.max_ns;
    row.ir_before = OrNull<I64>(pass.ir_before);
    row.ir_after = OrNull<I64>(pass.ir_after);
    row.ir_hash = ir_hash.view();
    row.status = ToString(pass.status);
    Publish(row);
  }

  ParticipantRow member = stamped(ParticipantRow());
  for (const auto& [participant, instructions] : details.instructions) {
    const auto& [id, label] = participant;
    member.participant = id == kNoRank && !label.empty() ? kNull<I64> : id;
    member.label = label;
    member.instructions = instructions;
    Publish(member);
  }
}

}  // namespace rankscope::internal
