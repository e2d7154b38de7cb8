#include "rankscope/compile_timer.h"

#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <stdexcept>
#include <thread>

#include "base/clock.h"
#include "cpp/compile/fake_clock.h"
#include "cpp/compile/outline.h"
#include "cpp/support/recording.h"
#include "rankscope/context.h"

namespace rankscope::test {
namespace {

using CompileTimerTest = FakeClockTest;

TEST_F(CompileTimerTest, NestedTimeIsCountedOnce) {
  CompileTimer compile("mine");
  Spend(1);
  {
    const auto outer = compile.Stage("optimise");
    Spend(10);
    {
      const auto inner = compile.Pass("fuse");
      Spend(100);
    }
    Spend(20);
  }
  Spend(2);
  const CompileMetrics metrics = compile.Finish();

  EXPECT_EQ(Outline(metrics.passes), (Lines{"optimise", "optimise/fuse"}));
  EXPECT_EQ(metrics.name, "mine");
  EXPECT_EQ(metrics.start_ns, kStartNs);
  EXPECT_EQ(metrics.duration_ns, 133);
  EXPECT_EQ(metrics.unaccounted_ns, 3);
  const PassTiming& outer = metrics.passes[0];
  EXPECT_EQ(outer.kind, PassKind::kStage);
  EXPECT_EQ(outer.duration_ns, 130);
  EXPECT_EQ(outer.self_ns, 30);
  EXPECT_EQ(outer.parent, std::nullopt);
  const PassTiming& inner = metrics.passes[1];
  EXPECT_EQ(inner.start_ns, kStartNs + 11);
  EXPECT_EQ(inner.self_ns, 100);
  EXPECT_EQ(inner.parent, 0U);
  EXPECT_EQ(inner.depth, 1);
  EXPECT_EQ(inner.ir_before, std::nullopt);
  EXPECT_EQ(metrics.instructions, std::nullopt);
}

TEST_F(CompileTimerTest, SelfTimesOfAnyTreeSumToTheTotal) {
  std::mt19937 random(7);
  for (int round = 0; round < 20; ++round) {
    CompileTimer compile("random");
    const std::function<void(int)> descend = [&](int depth) {
      for (auto left = depth < 5 ? random() % 5 : 0; left > 0; --left) {
        Spend(static_cast<std::int64_t>(random() % 50));
        const auto pass = compile.Pass("p", random() % 3);
        Spend(static_cast<std::int64_t>(random() % 50));
        descend(depth + 1);
      }
    };
    descend(0);
    const CompileMetrics metrics = compile.Finish();
    EXPECT_EQ(AccountedNs(metrics), metrics.duration_ns);
    for (const PassTiming& pass : metrics.passes) {
      EXPECT_GE(pass.self_ns, 0);
      EXPECT_EQ(pass.summed_ns, pass.duration_ns);
    }
  }
}

TEST_F(CompileTimerTest, ALoopIsOneRowAndTwoCallsAreTwo) {
  CompileTimer compile("mine");
  for (int function = 1; function <= 1000; ++function) {
    { const auto pass = compile.Pass("cse"); }
    {
      const auto pass = compile.Pass("dce");
      pass.RecordIr({5, 3, {}});
      Spend(function);
    }
    { const auto pass = compile.Pass("cse"); }
  }
  const CompileMetrics metrics = compile.Finish();
  EXPECT_EQ(Outline(metrics.passes), (Lines{"cse x1000", "dce x1000", "cse x1000"}));
  EXPECT_EQ(metrics.passes[1].duration_ns, 500500);
  EXPECT_EQ(metrics.passes[1].max_ns, 1000);
  EXPECT_EQ(metrics.passes[1].ir_before, 5000);
  EXPECT_EQ(metrics.passes[1].ir_after, 3000);
  EXPECT_EQ(metrics.passes[2].position, 2U);
}

TEST_F(CompileTimerTest, AnIndexKeepsAListsEntriesApart) {
  CompileTimer compile("mine");
  const Lines list = {"cse", "dce", "cse"};
  for (std::size_t i = 0; i < list.size(); ++i) const auto pass = compile.Pass(list[i], i);
  EXPECT_EQ(Outline(compile.Finish().passes), list);
}

TEST_F(CompileTimerTest, FourThreadsShowWallAndSummedTimeApart) {
  CompileTimer compile("mine");
  {
    const auto pass = compile.Pass("codegen");
    Spend(5);
    std::atomic<int> begun{0};
    std::atomic<bool> done{false};
    std::vector<std::thread> threads(4);
    for (std::thread& thread : threads) {
      thread = std::thread([&] {
        const auto shard = pass.Pass("shard");
        const auto inner = compile.Pass("schedule");
        ++begun;
        while (!done) std::this_thread::yield();
      });
    }
    EXPECT_TRUE(Eventually([&] { return begun == 4; }));
    Spend(100);
    done = true;
    for (std::thread& thread : threads) thread.join();
  }
  const CompileMetrics metrics = compile.Finish();
  EXPECT_EQ(Outline(metrics.passes),
            (Lines{"codegen", "codegen/shard x4", "codegen/shard/schedule x4"}));
  EXPECT_EQ(metrics.passes[0].self_ns, 5);
  EXPECT_EQ(metrics.passes[1].duration_ns, 100);
  EXPECT_EQ(metrics.passes[1].summed_ns, 400);
  EXPECT_NE(metrics.ToTable().find("summed ms"), std::string::npos);
}

TEST_F(CompileTimerTest, SelfTimeComesFromTheUnionOfTheChildren) {
  CompileTimer compile("mine");
  const PassRun parent = compile.BeginPass("parent", PassKind::kPipeline, 0);
  const PassRun first = compile.BeginPass("a", PassKind::kPipeline, 0, &parent);
  Spend(10);
  const PassRun second = compile.BeginPass("b", PassKind::kPipeline, 0, &parent);
  Spend(10);
  compile.EndPass(first);
  Spend(10);
  compile.EndPass(second);
  compile.EndPass(second);  // A second end changes nothing.
  Spend(7);
  compile.EndPass(parent);
  const CompileMetrics metrics = compile.Finish();
  EXPECT_EQ(metrics.passes[0].duration_ns, 37);
  EXPECT_EQ(metrics.passes[0].self_ns, 7);
  EXPECT_EQ(metrics.passes[2].summed_ns, 20);
}

TEST(CompileTimerOnTheRealClock, AgreesWithTheClockOfOtherRows) {
  // A new thread has yet to learn the rate of the time stamp counter.
  std::thread([] {
    constexpr std::int64_t kSlackNs = 100'000;
    for (const int pause_us : {0, 10, 300, 20'000, 0}) {
      const std::int64_t before_ns = internal::NowNs();
      CompileTimer compile("mine");
      std::this_thread::sleep_for(std::chrono::microseconds(pause_us));
      const CompileMetrics metrics = compile.Finish();
      EXPECT_GE(metrics.start_ns, before_ns - kSlackNs);
      EXPECT_GE(metrics.duration_ns, pause_us * 1000 - kSlackNs);
      EXPECT_LE(metrics.start_ns + metrics.duration_ns, internal::NowNs() + kSlackNs);
    }
  }).join();
}

TEST_F(CompileTimerTest, AClockThatGoesBackGivesNoNegativeTime) {
  CompileTimer compile("mine");
  {
    const auto pass = compile.Pass("fuse");
    Spend(-20);
  }
  EXPECT_EQ(compile.Finish().passes.at(0).duration_ns, 0);
}

TEST_F(CompileTimerTest, ItMayFinishOnAnotherThread) {
  Recording recording;
  CompileTimer compile("mine");
  const PassRun run = compile.BeginPass("fuse", PassKind::kPass, 0);
  EXPECT_EQ(recording.Rows("pending").size(), 2U);
  std::thread([&] {
    compile.EndPass(run);
    EXPECT_EQ(Outline(compile.Finish().passes), Lines{"fuse"});
  }).join();
  EXPECT_TRUE(Eventually([&] { return recording.Rows("pending").empty(); }));
}

TEST(CompileTimerOnThreads, NoRunIsLost) {
  Recording recording;
  CompileTimer compile("mine");
  {
    const auto pass = compile.Pass("parallel");
    std::vector<std::thread> threads(8);
    for (std::thread& thread : threads) {
      thread = std::thread([&] {
        for (std::uint64_t i = 0; i < 2000; ++i) const auto part = pass.Pass("part", i % 100);
      });
    }
    for (std::thread& thread : threads) thread.join();
  }
  const CompileMetrics metrics = compile.Finish();
  ASSERT_EQ(metrics.passes.size(), 101U);
  for (const PassTiming& pass : metrics.passes) {
    EXPECT_EQ(pass.runs, pass.parent ? 160 : 1);
    EXPECT_GE(pass.self_ns, 0);
    EXPECT_LE(pass.duration_ns, pass.summed_ns);
    EXPECT_LE(pass.duration_ns, metrics.duration_ns);
  }
  EXPECT_EQ(recording.Rows("passes").size(), 101U);
}

TEST_F(CompileTimerTest, TheLastTopLevelPassGivesTheStatus) {
  CompileTimer recovered("mine");
  recovered.Pass("fast").Fail();
  { const auto pass = recovered.Pass("fallback"); }
  EXPECT_EQ(Outline(recovered.Finish().passes), (Lines{"fast failed", "fallback"}));
  EXPECT_EQ(recovered.Finish().status, Status::kOk);

  CompileTimer failed("mine");
  failed.Pass("fast").Fail();
  EXPECT_EQ(failed.Finish().status, Status::kFailed);

  CompileTimer refused("mine");
  refused.Fail();
  EXPECT_EQ(refused.Finish().status, Status::kFailed);
}

TEST_F(CompileTimerTest, APassInADestructorDuringUnwindingDidNotThrow) {
  CompileTimer compile("mine");
  struct CleanUp {
    ~CleanUp() { const auto pass = timer.Pass("clean"); }
    CompileTimer& timer;
  };
  const auto run = [&] {
    const CleanUp clean{compile};
    const auto pass = compile.Pass("fuse");
    throw std::runtime_error("no");
  };
  EXPECT_THROW(run(), std::runtime_error);
  EXPECT_EQ(Outline(compile.Finish().passes), (Lines{"fuse threw", "clean"}));
}

TEST_F(CompileTimerTest, FinishEndsOpenPassesAndPublishesOnce) {
  Recording recording;
  {
    CompileTimer compile("mine");
    const auto open = compile.Pass("open");
    Spend(10);
    EXPECT_EQ(Outline(compile.Finish().passes), Lines{"open unfinished"});
    Spend(10);
    const auto late = compile.Pass("late");
    EXPECT_EQ(compile.Finish().duration_ns, 10);
    EXPECT_EQ(compile.Finish().passes.size(), 1U);
    EXPECT_TRUE(recording.Rows("pending").empty());
  }
  EXPECT_EQ(recording.Rows("compiles").size(), 1U);
  EXPECT_EQ(recording.Rows("passes").size(), 1U);
}

TEST_F(CompileTimerTest, ABurstOfRunsLeavesRoomForItsRows) {
  Config config;
  config.ring_bytes = std::size_t{16} << 10;
  Recording recording(config);
  const Name name = "cse";
  for (std::size_t round = 1; round <= 10; ++round) {
    CompileTimer compile("burst");
    for (std::uint64_t run = 0; run < 5000; ++run) const auto pass = compile.Pass(name, run % 10);
    compile.Finish();
    ASSERT_EQ(recording.Rows("passes").size(), 10 * round);
  }

  CompileTimer later("later");
  const auto pass = later.Pass("route");
  EXPECT_EQ(recording.Rows("pending").size(), 2U);
  EXPECT_EQ(recording.recorder.Stop().dropped, 0U);
}

TEST_F(CompileTimerTest, RunsPastTheDepthLimitAreCountedAndKeepTheirTime) {
  Recording recording;
  CompileTimer compile("deep");
  const std::function<void(int)> descend = [&](int left) {
    const auto pass = compile.Pass("p");
    Spend(1);
    if (left > 1) descend(left - 1);
  };
  descend(300);
  const CompileMetrics metrics = compile.Finish();
  EXPECT_EQ(metrics.passes.size(), 256U);
  EXPECT_EQ(metrics.dropped_runs, 44);
  EXPECT_EQ(metrics.passes.back().self_ns, 45);
  EXPECT_NE(metrics.ToTable().find("counted in their parent: 44"), std::string::npos);
  EXPECT_EQ(recording.recorder.Stop().dropped_by_reason["too_deep"], 44U);
}

TEST_F(CompileTimerTest, RunsPastThePlaceLimitAreCountedAndKeepTheirTime) {
  CompileTimer compile("wide");
  const Name name = "p";
  for (std::uint64_t i = 0; i < 65540; ++i) {
    const auto pass = compile.Pass(name, i);
    Spend(1);
  }
  const CompileMetrics metrics = compile.Finish();
  EXPECT_EQ(metrics.passes.size(), 65536U);
  EXPECT_EQ(metrics.dropped_runs, 4);
  EXPECT_EQ(metrics.unaccounted_ns, 4);
}

TEST_F(CompileTimerTest, HeartbeatsNameThePassThatIsOpen) {
  Recording recording;
  Context context;
  context.op = OpId(9);
  context.rank = 2;
  const ContextScope tags(context);
  CompileTimer compile("mine");
  {
    const auto stage = compile.Stage("optimise");
    const auto pass = compile.Pass("route");
    Lines open(3);
    for (const auto& row : recording.Rows("pending")) {
      open.at(*row.Int("depth")) = *row.Text("what") + " " + *row.Text("name");
      EXPECT_EQ(row.Text("op"), "9");
      EXPECT_EQ(row.Int("rank"), 2);
    }
    EXPECT_EQ(open, (Lines{"compile mine", "pass optimise", "pass route"}));
  }
  compile.Finish();
  EXPECT_TRUE(recording.Rows("pending").empty());
  EXPECT_TRUE(recording.Rows("spans").empty());
}

TEST_F(CompileTimerTest, ItIsPublishedIfRecordingWasOnWhenItBegan) {
  Recording recording;
  CompileTimer kept("kept");
  recording.recorder.SetEnabled(false);
  {
    CompileTimer silent("silent");
    { const auto pass = silent.Pass("fuse"); }
    EXPECT_EQ(silent.Finish().passes.size(), 1U);
  }
  kept.Finish();
  const auto rows = recording.Rows("compiles");
  ASSERT_EQ(rows.size(), 1U);
  EXPECT_EQ(rows[0].Text("name"), "kept");
  EXPECT_EQ(rows[0].Int("participants"), std::nullopt);
  EXPECT_EQ(rows[0].Text("plan_hash"), std::nullopt);
}

}  // namespace
}  // namespace rankscope::test
