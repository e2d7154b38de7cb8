#include "worker.h"

#include <rankscope/rankscope.h>

#include <thread>
#include <utility>
#include <vector>

namespace reshard {

Worker::Worker(const Job& job, const Options& options, int rank, Transport& transport)
    : options_(options), rank_(rank), transport_(transport), layout_(job, rank) {
  RANKSCOPE_SCOPE("load");
  std::vector<std::uint8_t> memory(layout_.total_bytes);
  Fill(layout_.old_shards, memory.data());
  transport_.Load(std::move(memory));
}

WorkerResult Worker::Run(const Program& program) {
  WorkerResult result;
  rankscope::Context context;
  context.step = 0;
  for (int round = 0; round < options_.repeat; ++round) {
    for (std::size_t index = 0; index < program.size(); ++index, ++*context.step) {
      const rankscope::ContextScope tags(context);
      result.sent_bytes += RunStep(program[index], index == program.size() / 2);
    }
  }

  rankscope::ScopedTimer verify("verify");
  result.wrong_bytes = CountWrongBytes(layout_.new_shards, transport_.Unload().data());
  for (const Shard& shard : layout_.new_shards) result.verified_bytes += shard.box.bytes();
  if (result.wrong_bytes != 0) verify.Fail();
  return result;
}

std::uint64_t Worker::RunStep(const Step& step, bool half_way) {
  RANKSCOPE_SCOPE("step");
  transport_.RunCopies("pack", step.packs);
  transport_.Exchange(step);
  transport_.RunCopies("unpack", step.unpacks);

  std::uint64_t bytes = 0;
  {
    RANKSCOPE_SCOPE("bookkeeping");
    for (const Message& send : step.sends) bytes += send.bytes;
    sent_bytes_.Add(bytes);
    const Faults& faults = options_.faults;
    if (faults.slow_rank == rank_) std::this_thread::sleep_for(faults.slow_by);
    if (faults.hang_rank == rank_ && half_way) Hang();
  }
  return transport_.AllReduce(bytes);
}

}  // namespace reshard
