#include <gtest/gtest.h>

#include <cstddef>
#include <optional>

#include "cpp/support/recording.h"
#include "rankscope/c.h"
#include "rankscope/rankscope.h"

namespace rankscope {
namespace {

void Scope(const char* name) {
  rankscope_scope_end(rankscope_scope_begin(rankscope_name_of(name)), RANKSCOPE_OK);
}

TEST(SharedRecorder, LastsUntilTheLastHolderLetsGo) {
  for (const bool plugin_first : {false, true}) {
    rankscope_session* session = plugin_first ? rankscope_session_open() : nullptr;
    test::Recording host;
    if (!plugin_first) session = rankscope_session_open();
    Scope("both");
    EXPECT_GE(host.recorder.Stop().delivered, 1U);
    EXPECT_FALSE(host.recorder.active());
    Scope("plugin alone");
    rankscope_session_close(session);
    EXPECT_EQ(rankscope_recording(), 0);
    EXPECT_EQ(host.sink->Rows("spans").size(), 2U);
  }
}

TEST(SharedRecorder, OutlastsAPluginThatLeavesFirst) {
  test::Recording host;
  rankscope_session_close(rankscope_session_open());
  Scope("host alone");
  EXPECT_EQ(host.Rows("spans").size(), 1U);
}

TEST(SharedRecorder, RecordersWithOneDestinationAreOneSource) {
  const auto sink = std::make_shared<MemorySink>();
  Config config;
  config.sink = sink;
  std::optional<Recorder> first(std::in_place, config);
  config.rank = 9;
  Recorder second(config);
  EXPECT_EQ(first->source(), second.source());
  first.reset();
  Scope("after the first");
  second.Stop();
  EXPECT_EQ(sink->Rows("spans").at(0).Int("rank"), 9);
  EXPECT_EQ(rankscope_recording(), 0);
}

TEST(SharedRecorder, AHostsOwnDestinationReplacesAPlugins) {
  rankscope_session* session = rankscope_session_open();
  const auto earlier = test::Recording().sink;
  Scope("to the earlier one");
  test::Recording host;
  Scope("to the host's");
  rankscope_session_close(session);
  EXPECT_EQ(earlier->Rows("spans").at(0).Text("name"), "to the earlier one");
  EXPECT_EQ(host.Rows("spans").at(0).Text("name"), "to the host's");
}

TEST(CInterface, StampsRowsWithTheContextAndTheRank) {
  test::Recording recording;
  rankscope_set_rank(3);
  rankscope_context context = {sizeof(context), 5, RANKSCOPE_NONE, rankscope_name_of("route"),
                               "42"};
  rankscope_context_set(&context);
  rankscope_set_step(6);
  const rankscope_scope outer = rankscope_scope_begin(rankscope_name_of("outer"));
  rankscope_scope_add(rankscope_name_of("gc"), 1000, 50, RANKSCOPE_OK);
  rankscope_scope_end(outer, RANKSCOPE_FAILED);
  context = RANKSCOPE_CONTEXT_INIT;
  rankscope_context_get(&context);
  rankscope_context_set(nullptr);

  EXPECT_STREQ(context.op, "42");
  EXPECT_EQ(context.step, 6);
  EXPECT_TRUE(CurrentContext().op.empty());
  const auto rows = recording.Rows("spans");
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(rows[0].Int("depth"), 1);
  EXPECT_EQ(rows[0].Int("start_ns"), 1000);
  EXPECT_EQ(rows[0].Int("duration_ns"), 50);
  EXPECT_EQ(rows[1].Text("status"), "failed");
  EXPECT_EQ(rows[1].Text("op"), "42");
  EXPECT_EQ(rows[1].Int("step"), 6);
  EXPECT_EQ(rows[1].Int("rank"), 3);
}

TEST(CInterface, ReadsOnlyAsMuchOfAStructAsTheCallerHas) {
  test::Recording recording;
  rankscope_comm* comm = rankscope_comm_create("c", 90, 0, 2, nullptr);
  rankscope_call_start start = RANKSCOPE_CALL_START_INIT(RANKSCOPE_SEND);
  start.wait = RANKSCOPE_BLOCKED;
  start.peer = 1;
  start.bytes = 8;
  start.size = offsetof(rankscope_call_start, bytes);
  rankscope_call_end(rankscope_call_begin(comm, &start), nullptr);
  start.wait = RANKSCOPE_UNSEEN;
  rankscope_call_result result = RANKSCOPE_CALL_RESULT_INIT;
  result.end_ns = 1;
  rankscope_call_end(rankscope_call_begin(comm, &start), &result);
  rankscope_comm_destroy(comm);

  const auto rows = recording.Rows("collectives");
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(rows[0].Int("peer"), 1);
  EXPECT_EQ(rows[0].Int("bytes"), std::nullopt);
  EXPECT_EQ(rows[0].Int("blocked_ns"), rows[0].Int("duration_ns"));
  EXPECT_EQ(rows[1].Int("blocked_ns"), std::nullopt);
  EXPECT_EQ(rows[1].Int("duration_ns"), 0);
}

TEST(CInterface, TakesNullHandlesAndNumbersOutOfRange) {
  test::Recording recording;
  testing::internal::CaptureStderr();
  rankscope_comm* comm = rankscope_comm_create("wrong", 91, 2, 2, nullptr);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("rank is 2"), std::string::npos);
  const rankscope_call_start start = RANKSCOPE_CALL_START_INIT(RANKSCOPE_BARRIER);
  rankscope_call* call = rankscope_call_begin(comm, &start);
  EXPECT_EQ(call, nullptr);
  rankscope_calls_wait(&call, 1, RANKSCOPE_POLLED);
  rankscope_call_end(call, nullptr);
  rankscope_call_discard(call);
  rankscope_comm_destroy(comm);
  rankscope_session_close(nullptr);
  rankscope_scope_end(rankscope_scope_begin(UINT32_MAX), 99);
  EXPECT_EQ(recording.Rows("spans").at(0).Text("status"), "failed");
}

}  // namespace
}  // namespace rankscope
