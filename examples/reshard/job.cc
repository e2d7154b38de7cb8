#include "job.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

namespace reshard {
namespace {

using nlohmann::json;

constexpr std::uint64_t kMaxTensors = 10'000;
constexpr std::uint64_t kMaxChunks = 1'000'000;
constexpr std::size_t kMaxFileBytes = 16 << 20;
constexpr int kMaxNesting = 16;

/// A JSON value that knows where it stands in the file, so that errors can say so.
class Field {
 public:
  Field(const json& value, std::string path) : value_(value), path_(std::move(path)) {}

  [[noreturn]] void Fail(const std::string& problem) const {
    throw std::runtime_error(path_.empty() ? problem : path_ + ": " + problem);
  }

  /// A misspelt optional key would otherwise be ignored.
  void AllowOnly(const std::set<std::string>& keys) const {
    if (!value_.is_object()) Expected("an object");
    for (const auto& item : value_.items()) {
      if (keys.count(item.key()) == 0) {
        Fail("unknown key " + Quote(item.key()) + "; the keys are " + json(keys).dump());
      }
    }
  }

  bool Has(const std::string& key) const { return value_.contains(key); }

  Field operator[](const std::string& key) const {
    if (!Has(key)) Fail("the key \"" + key + "\" is missing");
    return {value_.at(key), path_.empty() ? key : path_ + "." + key};
  }

  std::vector<Field> List(std::size_t least, std::size_t most) const {
    if (!value_.is_array() || value_.size() < least || value_.size() > most) {
      Expected("a list of " + std::to_string(least) +
               (least == most ? "" : " to " + std::to_string(most)));
    }
    std::vector<Field> items;
    for (const json& item : value_) {
      items.emplace_back(item, path_ + "[" + std::to_string(items.size()) + "]");
    }
    return items;
  }

  std::uint64_t Whole(std::uint64_t least, std::uint64_t most) const {
    const double number = value_.is_number() ? value_.get<double>() : -1;
    if (number != std::floor(number) || number < static_cast<double>(least) ||
        number > static_cast<double>(most)) {
      Expected("a whole number from " + std::to_string(least) + " to " + std::to_string(most));
    }
    return static_cast<std::uint64_t>(number);
  }

  double Real(double least, double most) const {
    if (!value_.is_number() || value_ < least || value_ > most) {
      Expected("a number from " + json(least).dump() + " to " + json(most).dump());
    }
    return value_.get<double>();
  }

  std::string Text() const {
    if (!value_.is_string()) Expected("a string");
    return value_.get<std::string>();
  }

  static std::string Quote(const json& value) {
    const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
    return text.size() <= 40 ? text : text.substr(0, 37) + "...";
  }

 private:
  [[noreturn]] void Expected(const std::string& what) const {
    Fail("expected " + what + ", found " + Quote(value_));
  }

  const json& value_;
  std::string path_;
};

json Parse(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                             std::fclose);
  if (!file) throw std::runtime_error(std::strerror(errno));
  std::string text;
  std::array<char, 4096> block{};
  while (const std::size_t size = std::fread(block.data(), 1, block.size(), file.get())) {
    text.append(block.data(), size);
    if (text.size() > kMaxFileBytes) throw std::runtime_error("over the limit of 16 MiB");
  }
  if (std::ferror(file.get()) != 0) throw std::runtime_error(std::strerror(errno));
  if (text.find('\0') != std::string::npos) {
    throw std::runtime_error("not UTF-8 text (UTF-16, perhaps); save it as UTF-8");
  }

  std::vector<std::set<std::string>> open_objects;
  const auto check = [&](int depth, json::parse_event_t event, const json& parsed) {
    if (depth > kMaxNesting) throw std::runtime_error("nested too deeply to be a job");
    if (event == json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == json::parse_event_t::object_end) open_objects.pop_back();
    if (event == json::parse_event_t::key &&
        !open_objects.back().insert(parsed.get<std::string>()).second) {
      throw std::runtime_error("the key " + Field::Quote(parsed) + " stands twice in one object");
    }
    return true;
  };
  try {
    return json::parse(text, check, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const json::exception& error) {
    // Leaves out the library's error code, and its echo of the input.
    std::string detail = error.what();
    detail = detail.substr(0, detail.find("; last read")).substr(detail.find("] ") + 2, 200);
    throw std::runtime_error("not valid JSON: " + detail);
  }
}

void ReadNodes(const Field& field, Job& job) {
  std::set<int> seen;
  for (const Field& node : field.List(1, kMaxRanks)) {
    std::vector<int>& ranks = job.nodes.emplace_back();
    for (const Field& rank : node.List(1, kMaxRanks)) {
      ranks.push_back(static_cast<int>(rank.Whole(0, kMaxRanks - 1)));
      if (!seen.insert(ranks.back()).second) {
        rank.Fail("rank " + std::to_string(ranks.back()) + " stands twice");
      }
    }
  }
  job.ranks = static_cast<int>(seen.size());
  if (*seen.rbegin() != job.ranks - 1) field.Fail("ranks must count from 0, without gaps");
}

void ReadLinks(const Field& field, Job& job) {
  for (const Field& link : field.List(0, kMaxRanks * kMaxRanks)) {
    link.AllowOnly({"between", "latency_us", "gb_per_s"});
    const std::vector<Field> ends = link["between"].List(2, 2);
    const auto a = static_cast<int>(ends[0].Whole(0, job.ranks - 1));
    const auto b = static_cast<int>(ends[1].Whole(0, job.ranks - 1));
    if (a == b) link["between"].Fail("a link joins two different ranks");
    job.links.push_back({a, b, link["latency_us"].Real(0, 1e6), link["gb_per_s"].Real(0.001, 1e6)});
  }
  std::set<int> reached = {0};
  for (int round = 1; round < job.ranks; ++round) {
    for (const Link& link : job.links) {
      if (reached.count(link.a) + reached.count(link.b) != 0) reached.insert({link.a, link.b});
    }
  }
  for (int rank = 0; rank < job.ranks; ++rank) {
    if (reached.count(rank) == 0) field.Fail("no path joins ranks 0 and " + std::to_string(rank));
  }
}

Extent ReadExtent(const std::vector<Field>& sizes, std::uint64_t most) {
  return {sizes.size() == 2 ? sizes.front().Whole(1, most) : 1, sizes.back().Whole(1, most)};
}

Extent ReadGrid(const Field& field, std::size_t dimensions, int ranks) {
  const Extent grid = ReadExtent(field.List(dimensions, dimensions), ranks);
  if (ranks % (grid[0] * grid[1]) != 0) {
    field.Fail(std::to_string(grid[0] * grid[1]) + " tiles cannot be shared evenly among " +
               std::to_string(ranks) + " ranks");
  }
  return grid;
}

void ReadTensors(const Field& field, Job& job) {
  double held_bytes = 0;
  for (const Field& entry : field.List(1, kMaxTensors)) {
    entry.AllowOnly({"name", "count", "shape", "old", "new"});
    const std::vector<Field> shape = entry["shape"].List(1, 2);
    const Tensor tensor{entry["name"].Text(), ReadExtent(shape, 1'000'000'000),
                        ReadGrid(entry["old"], shape.size(), job.ranks),
                        ReadGrid(entry["new"], shape.size(), job.ranks)};
    const std::uint64_t count = entry.Has("count") ? entry["count"].Whole(1, kMaxTensors) : 1;
    job.tensors.insert(job.tensors.end(), count, tensor);
    if (job.tensors.size() > kMaxTensors) field.Fail("over the limit of 10,000 tensors");
    for (const Extent& grid : {tensor.old_grid, tensor.new_grid}) {
      const std::uint64_t replicas = job.ranks / (grid[0] * grid[1]);
      held_bytes += static_cast<double>(tensor.shape[0] * tensor.shape[1]) *
                    static_cast<double>(job.element_bytes * count * replicas);
    }
  }
  const auto memory_bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (held_bytes > memory_bytes) {
    std::array<char, 100> text{};
    std::snprintf(text.data(), text.size(), "both layouts need %.3g GB, and this host has %.3g GB",
                  held_bytes / 1e9, memory_bytes / 1e9);
    field.Fail(text.data());
  }
  if (held_bytes > static_cast<double>(kMaxChunks * job.chunk_bytes)) {
    field.Fail("over the limit of a million chunks; raise chunk_bytes");
  }
}

}  // namespace

Job ReadJob(const std::string& path) {
  try {
    const json document = Parse(path);
    const Field top(document, "");
    top.AllowOnly({"name", "nodes", "element_bytes", "chunk_bytes", "links", "tensors"});
    Job job;
    job.name = top["name"].Text();
    job.element_bytes = top["element_bytes"].Whole(1, 16);
    job.chunk_bytes = top.Has("chunk_bytes") ? top["chunk_bytes"].Whole(256, 64 << 20) : 1 << 20;
    ReadNodes(top["nodes"], job);
    ReadLinks(top["links"], job);
    ReadTensors(top["tensors"], job);
    return job;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

}  // namespace reshard
