#include <gtest/gtest.h>

#include <optional>
#include <vector>

#include "cpp/support/recording.h"
#include "rankscope/rankscope.h"

namespace rankscope {
namespace {

using Kind = CollectiveKind;

TEST(Collective, NumbersCollectivesAndEachPeerApartEvenWhenOff) {
  test::Recording recording;
  const Communicator dp("dp", 70, 1, 3, {4, 6, 8});
  Context context;
  context.origin = "route";
  context.rank = 99;
  const ContextScope tags(context);
  { const CollectiveTimer call(dp, Kind::kAllReduce, 4096, std::nullopt, "float32"); }
  recording.recorder.SetEnabled(false);
  { const CollectiveTimer call(dp, Kind::kBarrier, 0); }
  recording.recorder.SetEnabled(true);
  { const CollectiveTimer call(dp, Kind::kBroadcast, 8, 0); }
  { const CollectiveTimer call(dp, Kind::kSend, 8, 0); }
  { const CollectiveTimer call(dp, Kind::kSend, 8, 2); }
  { const CollectiveTimer call(dp, Kind::kSend, 8, 0); }
  { const CollectiveTimer call(dp, Kind::kRecv, 8, 0); }
  { const CollectiveTimer call(dp, Kind::kRecv, 8, 3); }

  const auto rows = recording.Rows("collectives");
  std::vector<std::int64_t> seqs(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) seqs[i] = rows[i].Int("seq").value_or(-1);
  ASSERT_EQ(seqs, (std::vector<std::int64_t>{1, 3, 1, 1, 2, 1, -1}));
  EXPECT_EQ(rows[0].Int("rank"), 6);
  EXPECT_EQ(rows[0].Int("comm_rank"), 1);
  EXPECT_EQ(rows[0].Text("comm_id"), "70");
  EXPECT_EQ(rows[0].Text("kind"), "all_reduce");
  EXPECT_EQ(rows[0].Text("origin"), "route");
  EXPECT_EQ(rows[0].Text("dtype"), "float32");
  EXPECT_EQ(rows[0].Int("bytes"), 4096);
  EXPECT_EQ(rows[0].Int("peer"), std::nullopt);
  EXPECT_EQ(rows[1].Int("peer"), 0);
}

TEST(Collective, ShowsWhilePendingAndOutlivesItsCommunicator) {
  test::Recording recording;
  std::optional<Communicator> comm(std::in_place, "tp", 71, 0, 2, std::vector<int>{2, 3});
  {
    const CollectiveTimer call(*comm, Kind::kAllGather, 64);
    const auto pending = recording.Rows("pending");
    ASSERT_EQ(pending.size(), 1U);
    EXPECT_EQ(pending[0].Text("kind"), "all_gather");
    EXPECT_EQ(pending[0].Int("seq"), 1);
    const auto members = recording.Rows("communicators");
    ASSERT_EQ(members.size(), 1U);
    EXPECT_EQ(members[0].Text("members"), "[2,3]");
    EXPECT_EQ(members[0].Int("enqueued_seq"), 1);
    EXPECT_EQ(members[0].Int("finished_seq"), 0);
    comm->MarkAborted();
    comm.reset();
    for (std::uint64_t id = 1000; id < 1300; ++id) Communicator("brief", id, 0, 1);
  }
  const auto rows = recording.Rows("collectives");
  ASSERT_EQ(rows.size(), 1U);
  EXPECT_EQ(rows[0].Text("comm"), "tp");
  EXPECT_EQ(rows[0].Text("status"), "aborted");
  EXPECT_EQ(recording.Rows("communicators").size(), 256U);
}

TEST(Collective, ACommunicatorMadeAgainNeverMeetsTheOldOnesCalls) {
  test::Recording recording;
  for (int life = 0; life < 2; ++life) {
    const Communicator comm("dp", 72, 0, 2);
    const CollectiveTimer call(comm, Kind::kBarrier, 0);
  }
  const auto rows = recording.Rows("collectives");
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(rows[0].Text("comm_id"), "72");
  EXPECT_EQ(rows[1].Text("comm_id"), "72#2");
}

TEST(Collective, RanksOfOneProcessAgreeOnAShrunkCommunicator) {
  test::Recording recording;
  for (const auto& [rank, size] : {std::pair(0, 3), {2, 3}, {1, 2}, {0, 2}}) {
    const Communicator comm("dp", 73, rank, size);
    const CollectiveTimer call(comm, Kind::kBarrier, 0);
  }
  std::string ids;
  for (const auto& row : recording.Rows("collectives")) ids += *row.Text("comm_id") + " ";
  EXPECT_EQ(ids, "73 73 73#2 73#2 ");
}

TEST(Collective, RefusesAContradictoryCommunicator) {
  EXPECT_THROW(Communicator("dp", 1, 0, 0), ConfigError);
  EXPECT_THROW(Communicator("dp", 1, 2, 2), ConfigError);
  EXPECT_THROW(Communicator("dp", 1, 0, 2, {1}), ConfigError);
  EXPECT_THROW(Communicator("dp", 1, 0, 2, {1, 1}), ConfigError);
  EXPECT_THROW(Communicator("dp", 1, 0, 2, {-1, 1}), ConfigError);
}

}  // namespace
}  // namespace rankscope
