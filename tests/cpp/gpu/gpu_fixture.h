#pragma once

#include <cuda.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cpp/support/recording.h"
#include "doubles/control.h"
#include "rankscope/cuda.h"
#include "rankscope/snapshot.h"

#define EXPECT_CU(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace rankscope::test {

using Row = MemorySink::Row;
using Rows = std::vector<Row>;
using Drops = std::map<std::string, std::uint64_t>;

inline constexpr std::int64_t kUs = 1000;
inline constexpr std::int64_t kMs = 1000 * kUs;
inline constexpr std::int64_t kHour = 3'600'000 * kMs;

/// Time moves only when the test says, and durations are exact.
inline doubles::Behaviour Manual() {
  doubles::Behaviour behaviour;
  behaviour.manual_clock = true;
  behaviour.drift_ppm = 0;
  behaviour.tick_ns = 1;
  return behaviour;
}

inline std::string Uuid(int device) {
  return "GPU-d0d1d2d3-d4d5-d6d7-d8d9-dadbdcddde0" + std::to_string(device);
}

/// One column of some rows, with "" or -1 for an empty cell.
inline std::vector<std::string> Texts(const Rows& rows, const std::string& column) {
  std::vector<std::string> texts;
  for (const Row& row : rows) texts.push_back(row.Text(column).value_or(""));
  return texts;
}
inline std::vector<std::int64_t> Ints(const Rows& rows, const std::string& column) {
  std::vector<std::int64_t> ints;
  for (const Row& row : rows) ints.push_back(row.Int(column).value_or(-1));
  return ints;
}
inline void SortBy(Rows& rows, const std::string& column) {
  std::stable_sort(rows.begin(), rows.end(), [&](const Row& a, const Row& b) {
    return a.values.at(column) < b.values.at(column);
  });
}
using TextList = std::vector<std::string>;
using IntList = std::vector<std::int64_t>;

/// The simulated machine alone.
class DoubleTest : public testing::Test {
 protected:
  static void Boot(const doubles::Behaviour& behaviour = Manual()) {
    doubles::Reset(behaviour);
    EXPECT_CU(cuInit(0));
  }

  static CUcontext Use(int device) {
    CUcontext context = nullptr;
    EXPECT_CU(cuDevicePrimaryCtxRetain(&context, device));
    EXPECT_CU(cuCtxSetCurrent(context));
    return context;
  }

  /// Also makes the device current.
  static CUstream NewStream(int device, unsigned flags = CU_STREAM_NON_BLOCKING) {
    Use(device);
    CUstream stream = nullptr;
    EXPECT_CU(cuStreamCreate(&stream, flags));
    return stream;
  }

  static CUcontext Current() {
    CUcontext context = nullptr;
    EXPECT_CU(cuCtxGetCurrent(&context));
    return context;
  }
};

/// The machine and a Recorder. Any synchronisation fails the test.
class GpuTest : public DoubleTest {
 protected:
  void Start(const doubles::Behaviour& behaviour = Manual(), const Config& config = {}) {
    Boot(behaviour);
    doubles::ForbidSynchronising(true);
    recording.emplace(config);
  }

  void TearDown() override {
    doubles::Unblock();
    EXPECT_TRUE(Eventually([] { return doubles::BlockedCalls() == 0; }));
    recording.reset();
    for (int device = 0; device < 4; ++device) {
      EXPECT_TRUE(Eventually([&] { return cuda::ReleaseDevice(device, kPatience); }));
    }
  }

  static void Kernel(const char* name, CUstream stream, std::int64_t ns) {
    const cuda::ScopedTimer timer(name, stream);
    doubles::Launch(stream, ns);
  }

  Rows Table(const std::string& table) { return recording->Rows(table); }

  Drops Dropped() {
    recording->recorder.Flush(kPatience);
    return TakeSnapshot().rows.value->dropped_by_reason;
  }

  std::string Note(const std::string& subject) {
    recording->recorder.Flush(kPatience);
    return recording->sink->Notes()[subject];
  }

  std::optional<Recording> recording;
};

}  // namespace rankscope::test
