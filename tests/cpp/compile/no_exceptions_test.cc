#include <gtest/gtest.h>

#include "cpp/compile/outline.h"
#include "rankscope/rankscope.h"

namespace rankscope::test {
namespace {

TEST(WithoutExceptionsOrRtti, APlannerCompilesAndFails) {
  PassManager<int> passes;
  passes.Add("increment", [](int& ir) { ++ir; }).Add("verify", [](int& ir) { return ir > 0; });
  const auto same = [](int value) { return value; };
  const Planner<int, int, int> planner(same, std::move(passes), same);
  EXPECT_EQ(planner.Compile(1).plan, 2);
  EXPECT_EQ(Outline(planner.Compile(-5).metrics.passes),
            (Lines{"lower", "increment", "verify failed"}));
}

}  // namespace
}  // namespace rankscope::test
