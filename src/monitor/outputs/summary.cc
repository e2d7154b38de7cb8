#include "monitor/outputs/summary.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/notices.h"
#include "monitor/text.h"

namespace rankscope::monitor {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array kColumns = {"util_pct",     "memory_util_pct", "memory_used_bytes",
                                 "power_w",      "temperature_c",   "memory_temperature_c",
                                 "sm_clock_mhz", "memory_clock_mhz"};

std::array<double, kColumns.size()> Values(const GpuRow& row) {
  const double memory = IsNull(row.memory_used_bytes) ? internal::kNull<double>
                                                      : static_cast<double>(row.memory_used_bytes);
  return {row.util_pct,      row.memory_util_pct,      memory,           row.power_w,
          row.temperature_c, row.memory_temperature_c, row.sm_clock_mhz, row.memory_clock_mhz};
}

struct Series {
  std::int64_t samples = 0;
  double sum = 0;
  double peak = 0;
};

struct Gpu {
  std::string vendor;
  std::string model;
  std::int64_t samples = 0;
  std::array<Series, kColumns.size()> series;
};

using Key = std::tuple<std::int32_t, std::string, std::string>;  // Index, UUID, partition.

Json TextOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }
std::string TextIn(const Json& value) { return value.is_null() ? "" : value.get<std::string>(); }

}  // namespace

struct Summary::State {
  void Load(const Json& summary) {
    unwritten_rows = summary.at("unwritten_rows");
    for (const Json& entry : summary.at("gpus")) {
      const Json& index = entry.at("index");
      Gpu& gpu = gpus[{index.is_null() ? internal::kNull<std::int32_t> : index.get<std::int32_t>(),
                       TextIn(entry.at("uuid")), TextIn(entry.at("partition"))}];
      gpu.vendor = TextIn(entry.at("vendor"));
      gpu.model = TextIn(entry.at("model"));
      gpu.samples = entry.at("samples");
      for (std::size_t i = 0; i < kColumns.size(); ++i) {
        const Json& series = entry.at(kColumns[i]);
        if (series.is_null()) continue;
        const std::int64_t samples = series.at("samples");
        const double mean = series.at("mean");
        gpu.series[i] = {samples, mean * static_cast<double>(samples), series.at("peak")};
      }
    }
    notes = summary.at("notes").get<decltype(notes)>();
  }

  Json Dump() const {
    Json entries = Json::array();
    for (const auto& [key, gpu] : gpus) {
      const auto& [index, uuid, partition] = key;
      Json entry = {
          {"vendor", gpu.vendor},           {"index", IsNull(index) ? Json() : Json(index)},
          {"uuid", TextOrNull(uuid)},       {"partition", TextOrNull(partition)},
          {"model", TextOrNull(gpu.model)}, {"samples", gpu.samples}};
      for (std::size_t i = 0; i < kColumns.size(); ++i) {
        const auto [samples, sum, peak] = gpu.series[i];
        Json& series = entry[kColumns[i]];
        if (samples == 0) continue;
        series = {
            {"samples", samples}, {"mean", sum / static_cast<double>(samples)}, {"peak", peak}};
      }
      entries.push_back(std::move(entry));
    }
    return {
        {"host", host}, {"gpus", entries}, {"unwritten_rows", unwritten_rows}, {"notes", notes}};
  }

  std::string host;
  std::map<Key, Gpu> gpus;
  std::map<std::string, std::string> notes;
  std::uint64_t unwritten_rows = 0;
};

Summary::Summary(std::string path, const std::string& host)
    : path_(std::move(path)), state_(std::make_unique<State>()) {
  if (std::ifstream file(path_); file) {
    try {
      state_->Load(Json::parse(file));
    } catch (const std::exception&) {
      internal::Warn(path_ + " is not a summary; the new one covers only what is read from now on");
      *state_ = {};
    }
  }
  state_->host = host;
}

Summary::~Summary() = default;

void Summary::Add(const Sample& sample) {
  for (const auto& [subject, note] : sample.notes) state_->notes[subject] = note.reason;
  for (const GpuRow& row : sample.gpus) {
    Gpu& gpu = state_->gpus[Key(row.index, row.uuid.view(), row.partition.view())];
    gpu.vendor = row.vendor.view();
    gpu.model = row.model.view();
    ++gpu.samples;
    const auto values = Values(row);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (IsNull(values[i])) continue;
      Series& series = gpu.series[i];
      series.peak = series.samples++ == 0 ? values[i] : std::max(series.peak, values[i]);
      series.sum += values[i];
    }
  }
}

void Summary::CountUnwritten(std::size_t rows) { state_->unwritten_rows += rows; }

void Summary::Save() const {
  const std::string draft = path_ + ".part";
  std::ofstream file(draft);
  file << state_->Dump().dump(2) << '\n';
  file.close();
  if (file && std::rename(draft.c_str(), path_.c_str()) == 0) return;
  internal::Warn(path_ + ": " + ErrorText(errno));
  std::remove(draft.c_str());
}

}  // namespace rankscope::monitor
