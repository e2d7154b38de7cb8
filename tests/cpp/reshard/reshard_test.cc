#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <set>

#include "passes.h"

namespace reshard {
namespace {

using Memory = std::vector<std::uint8_t>;

/// Ranks 0 and 1 have a direct link with low latency, and a wide detour over rank 2.
Job Triangle(std::vector<Tensor> tensors) {
  return {
      "triangle",        3, {{0, 1, 2}}, 1, 1024, {{0, 1, 1, 0.01}, {0, 2, 5, 100}, {2, 1, 5, 100}},
      std::move(tensors)};
}

Ir RunPasses(const Job& job) {
  Ir ir = Lower(job);
  for (const auto pass : {Route, Pack, Chunk, Schedule}) pass(ir);
  return ir;
}

void RunCopies(const std::vector<Copy>& copies, Memory& memory) {
  for (const Copy& copy : copies) {
    for (std::uint64_t row = 0; row < copy.height; ++row) {
      std::memcpy(&memory.at(copy.to + row * copy.to_pitch),
                  &memory.at(copy.from + row * copy.from_pitch), copy.width);
    }
  }
}

/// Runs all ranks in lockstep, and returns the number of bytes that end up wrong.
std::uint64_t Execute(const Ir& ir, const Plan& plan) {
  const int ranks = ir.job->ranks;
  std::vector<Memory> memories;
  for (const Layout& layout : ir.layouts) {
    Fill(layout.old_shards, memories.emplace_back(layout.total_bytes).data());
  }
  for (int step = 0; step < ir.steps; ++step) {
    const auto of = [&](int rank) -> const Step& { return plan.programs[rank][step]; };
    for (int rank = 0; rank < ranks; ++rank) RunCopies(of(rank).packs, memories[rank]);
    for (int rank = 0; rank < ranks; ++rank) {
      std::set<int> peers;
      for (const Message& send : of(rank).sends) {
        EXPECT_TRUE(peers.insert(send.peer).second) << "two messages on one link in one step";
        EXPECT_LE(send.bytes, ir.job->chunk_bytes);
        for (const Message& receive : of(send.peer).receives) {
          if (receive.peer != rank) continue;
          EXPECT_EQ(receive.bytes, send.bytes);
          std::memcpy(&memories[send.peer][receive.offset], &memories[rank][send.offset],
                      send.bytes);
        }
      }
    }
    for (int rank = 0; rank < ranks; ++rank) RunCopies(of(rank).unpacks, memories[rank]);
  }
  std::uint64_t wrong = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    wrong += CountWrongBytes(ir.layouts[rank].new_shards, memories[rank].data());
  }
  return wrong;
}

std::vector<int> PathFromZeroToOne(std::uint64_t bytes) {
  const Job job = Triangle({{"t", {1, 3 * bytes}, {1, 3}, {1, 1}}});
  Ir ir = Lower(job);
  Route(ir);
  for (const Transfer& transfer : ir.transfers) {
    if (transfer.path.front() == 0 && transfer.to == 1) return transfer.path;
  }
  return {};
}

TEST(Route, WeighsLatencyAgainstBandwidth) {
  EXPECT_EQ(PathFromZeroToOne(10), (std::vector<int>{0, 1}));
  EXPECT_EQ(PathFromZeroToOne(1000), (std::vector<int>{0, 2, 1}));
}

TEST(Route, TakesTheRanksOwnReplica) {
  const Job job = Triangle({{"t", {30, 30}, {1, 1}, {3, 1}}});
  EXPECT_EQ(Emit(RunPasses(job)).sent_bytes, 0U);
}

TEST(Pack, JoinsSmallCopiesOnOnePath) {
  const Job job = Triangle(std::vector<Tensor>(20, {"bias", {1, 30}, {1, 3}, {1, 1}}));
  const Ir ir = RunPasses(job);
  ASSERT_EQ(ir.transfers.size(), 9U);
  for (const Transfer& transfer : ir.transfers) {
    EXPECT_EQ(transfer.pieces.size(), 20U);
    EXPECT_EQ(transfer.origin, Origin::kPack);
  }
}

TEST(Chunk, SplitsEvenASingleRow) {
  const Job job = Triangle({{"t", {1, 3 * 2500}, {1, 3}, {1, 1}}});
  const Ir ir = RunPasses(job);
  ASSERT_EQ(ir.transfers.size(), 27U);
  for (const Transfer& transfer : ir.transfers) EXPECT_EQ(transfer.origin, Origin::kChunk);
  EXPECT_EQ(Execute(ir, Emit(ir)), 0U);
}

TEST(Verify, NoticesAMisplacedCopy) {
  const Job job = Triangle({{"t", {60, 60}, {3, 1}, {1, 3}}});
  const Ir ir = RunPasses(job);
  Plan plan = Emit(ir);
  ASSERT_EQ(Execute(ir, plan), 0U);
  Copy& copy = plan.programs[0][0].packs.front();
  ++copy.from;
  EXPECT_GT(Execute(ir, plan), copy.width * copy.height * 9 / 10);
}

TEST(Plan, MovesEveryByteOfRandomJobs) {
  std::mt19937 random(1);
  const auto pick = [&](int low, int high) {
    return std::uniform_int_distribution<int>(low, high)(random);
  };
  for (int round = 0; round < 100; ++round) {
    Job job{"random", pick(1, 8), {}, static_cast<std::uint64_t>(pick(1, 4)), 256, {}, {}};
    for (int rank = 1; rank < job.ranks; ++rank) {
      for (int links = pick(1, 2); links > 0; --links) {
        job.links.push_back({rank, pick(0, rank - 1), 1.0 * pick(0, 5), 0.01 * pick(1, 100)});
      }
    }
    const auto extent = [&](int most) {
      return Extent{static_cast<std::uint64_t>(pick(1, most)),
                    static_cast<std::uint64_t>(pick(1, most))};
    };
    const auto grid = [&] {
      Extent tiles = extent(job.ranks);
      while (job.ranks % (tiles[0] * tiles[1]) != 0) tiles = extent(job.ranks);
      return tiles;
    };
    for (int tensors = pick(1, 6); tensors > 0; --tensors) {
      job.tensors.push_back({"t", extent(pick(0, 1) == 0 ? 5 : 90), grid(), grid()});
    }
    const Ir ir = RunPasses(job);
    ASSERT_EQ(Execute(ir, Emit(ir)), 0U) << "round " << round;
  }
}

}  // namespace
}  // namespace reshard
