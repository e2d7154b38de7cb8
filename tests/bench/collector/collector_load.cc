// Puts a collector under load from many sources, each on a socket of its own, for a bounded time.
// Prints "started" once all are connected, and what happened as JSON at the end.
//
//   collector_load paced SOURCES SECONDS ENDPOINT...
//       500 rows a second from each source, in four batches. One row in five is an all-reduce,
//       which the last rank joins late. Each 8 ranks are a host, which chooses its endpoint.
//   collector_load flood SOURCES SECONDS ENDPOINT
//       Spans, as fast as they are acknowledged.
//   collector_load json SOURCES SECONDS ENDPOINT
//       The same spans as one JSON message each, to a PULL socket, and then an empty message.

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <thread>

#include "base/format.h"
#include "simulated_rank.h"

namespace load {
namespace {

using rankscope::internal::Json;

constexpr std::int64_t kPatienceNs = 60 * kSecondNs;
constexpr std::int64_t kRowEveryNs = 2 * kMillisecondNs;
constexpr std::int64_t kBatchEveryNs = 250 * kMillisecondNs;

class Job {
 public:
  Job(int sources, const std::vector<std::string>& endpoints) : context_(1, 3 * sources + 8) {
    for (int rank = 0; rank < sources; ++rank) {
      ranks_.emplace_back(context_, endpoints, rank, sources);
    }
    made_.resize(sources);
    DeliverUntil([](const SimulatedRank& rank) { return rank.connected(); });
    start_ns_ = NowNs();
    std::cout << "started" << std::endl;
  }

  void Pace(std::int64_t duration_ns) {
    const auto size = static_cast<std::int64_t>(ranks_.size());
    const std::int64_t rows = duration_ns / kRowEveryNs;
    while (*std::min_element(made_.begin(), made_.end()) < rows) {
      for (SimulatedRank& rank : ranks_) {
        std::int64_t& made = made_[rank.rank()];
        const std::int64_t oldest_ns = start_ns_ + made * kRowEveryNs;
        // The first batches differ in length, which spreads the later ones out in time.
        const std::int64_t age_ns = kBatchEveryNs * (made == 0 ? rank.rank() + 1 : size) / size;
        const std::int64_t now_ns = NowNs();
        if (made < rows && now_ns >= oldest_ns + age_ns) {
          for (; made < rows && start_ns_ + made * kRowEveryNs <= now_ns; ++made) {
            AddPacedRow(rank, made);
          }
          rank.Seal(oldest_ns);
        }
        rank.Deliver(ages_ns_);
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  }

  void Flood(std::int64_t duration_ns) {
    while (NowNs() < start_ns_ + duration_ns) {
      bool made_any = false;
      for (SimulatedRank& rank : ranks_) {
        std::int64_t& made = made_[rank.rank()];
        for (int n = rank.has_room() ? 4096 : 0; n > 0; --n, ++made) {
          rank.Add(MakeSpan(rank.rank(), made, start_ns_ + made * 1013));
          made_any = true;
        }
        rank.Deliver(ages_ns_);
      }
      if (!made_any) std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }

  Json Finish() {
    for (SimulatedRank& rank : ranks_) rank.SayGoodbye();
    DeliverUntil([](const SimulatedRank& rank) { return rank.delivered(); });
    const std::int64_t end_ns = NowNs();
    std::uint64_t recorded = 0;
    std::uint64_t delivered = 0;
    for (const SimulatedRank& rank : ranks_) {
      recorded += rank.Totals().recorded;
      delivered += rank.Totals().delivered;
    }
    Json result;
    result["recorded"] = recorded;
    result["delivered"] = delivered;
    result["seconds"] = static_cast<double>(end_ns - start_ns_) / 1e9;
    std::sort(ages_ns_.begin(), ages_ns_.end());
    if (!ages_ns_.empty()) {
      result["age_p50_s"] = static_cast<double>(ages_ns_[ages_ns_.size() / 2]) / 1e9;
      result["age_p99_s"] = static_cast<double>(ages_ns_[ages_ns_.size() * 99 / 100]) / 1e9;
    }
    return result;
  }

 private:
  void AddPacedRow(SimulatedRank& rank, std::int64_t index) const {
    const std::int64_t time_ns = start_ns_ + index * kRowEveryNs;
    if (index % 5 != 4) {
      rank.Add(MakeSpan(rank.rank(), index, time_ns));
      return;
    }
    const bool late = rank.rank() + 1 == static_cast<int>(ranks_.size());
    const std::int64_t jitter_ns = (index * 7919 + std::int64_t{104'729} * rank.rank()) % 50'000;
    rank.AddCollective(time_ns - (late ? 1 : 5) * kMillisecondNs - jitter_ns, time_ns);
  }

  template <typename Done>
  void DeliverUntil(Done done) {
    const std::int64_t deadline_ns = NowNs() + kPatienceNs;
    while (!std::all_of(ranks_.begin(), ranks_.end(), done)) {
      if (NowNs() > deadline_ns) throw std::runtime_error("the collector does not answer");
      for (SimulatedRank& rank : ranks_) {
        if (start_ns_ == 0 || !rank.delivered()) rank.Deliver(ages_ns_);  // Else it has left.
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  zmq::context_t context_;
  std::deque<SimulatedRank> ranks_;
  std::vector<std::int64_t> made_;  // Each rank's rows so far.
  std::vector<std::int64_t> ages_ns_;
  std::int64_t start_ns_ = 0;
};

void SendJson(int sources, std::int64_t duration_ns, const std::string& endpoint) {
  zmq::context_t context;
  zmq::socket_t socket(context, zmq::socket_type::push);
  for (const auto option : {ZMQ_LINGER, ZMQ_SNDTIMEO}) {
    const int ms = kPatienceNs / kMillisecondNs;
    zmq_setsockopt(socket.handle(), option, &ms, sizeof ms);
  }
  socket.connect(endpoint);
  std::cout << "started" << std::endl;
  std::int64_t rows = 0;
  for (const std::int64_t start_ns = NowNs(); NowNs() < start_ns + duration_ns; ++rows) {
    const auto row = MakeSpan(static_cast<int>(rows % sources), rows, start_ns + rows * 1013);
    const std::string text = rankscope::internal::Format(
        R"({{"source":"9f3c0a51d27e44b8","rank":{},"op":null,"step":{},"thread":{},"name":"{}",)"
        R"("depth":{},"start_ns":{},"duration_ns":{},"timer":"host","device":null,"stream":null,)"
        R"("status":"ok"}})",
        row.rank, row.step, row.thread, row.name.view(), row.depth, row.start_ns, row.duration_ns);
    if (!socket.send(zmq::buffer(text))) throw std::runtime_error("nobody reads the messages");
  }
  socket.send(zmq::const_buffer());
  std::cout << R"({"recorded": )" << rows << "}\n";
}

void Main(const std::vector<std::string>& args) {
  if (args.size() < 4) throw std::runtime_error("usage: paced|flood|json SOURCES SECONDS ENDPOINT");
  const int sources = std::stoi(args[1]);
  const auto duration_ns = static_cast<std::int64_t>(std::stod(args[2]) * 1e9);
  if (args[0] == "json") {
    SendJson(sources, duration_ns, args[3]);
    return;
  }
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  Job job(sources, {args.begin() + 3, args.end()});
  if (args[0] == "paced") {
    job.Pace(duration_ns);
  } else {
    job.Flood(duration_ns);
  }
  std::cout << job.Finish() << '\n';
}

}  // namespace
}  // namespace load

int main(int argc, char** argv) {
  try {
    load::Main({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "collector_load: " << error.what() << '\n';
    return 1;
  }
}
