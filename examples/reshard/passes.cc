#include "passes.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <utility>

namespace reshard {
namespace {

/// Dijkstra's search, outwards from the destination until it meets a holder.
std::vector<int> CheapestPath(const Job& job, const Transfer& transfer,
                              const std::vector<std::uint64_t>& sent_bytes) {
  using Cost = std::pair<std::uint64_t, std::uint64_t>;  // Nanoseconds, then the senders' load.
  std::vector<Cost> costs(job.ranks, {std::numeric_limits<std::uint64_t>::max(), 0});
  std::vector<int> next(job.ranks, -1);
  costs[transfer.to] = {0, 0};
  std::set<std::pair<Cost, int>> frontier = {{costs[transfer.to], transfer.to}};
  const auto bytes = static_cast<double>(transfer.bytes());
  for (;;) {  // The job's links join all ranks, so a holder is found.
    const auto [cost, rank] = frontier.extract(frontier.begin()).value();
    if (std::count(transfer.holders.begin(), transfer.holders.end(), rank) != 0) {
      std::vector<int> path;
      for (int hop = rank; hop >= 0; hop = next[hop]) path.push_back(hop);
      return path;
    }
    for (const Link& link : job.links) {
      if (link.a != rank && link.b != rank) continue;
      const int sender = link.a == rank ? link.b : link.a;
      const auto hop_ns = static_cast<std::uint64_t>(link.latency_us * 1e3 + bytes / link.gb_per_s);
      const Cost total = {cost.first + hop_ns, cost.second + sent_bytes[sender]};
      if (total < costs[sender]) {
        frontier.erase({costs[sender], sender});
        frontier.insert({total, sender});
        costs[sender] = total;
        next[sender] = rank;
      }
    }
  }
}

/// The links of a path. A local copy takes up the rank's link to itself.
std::vector<std::pair<int, int>> Hops(const std::vector<int>& path) {
  if (path.size() == 1) return {{path[0], path[0]}};
  std::vector<std::pair<int, int>> hops;
  for (std::size_t i = 1; i < path.size(); ++i) hops.emplace_back(path[i - 1], path[i]);
  return hops;
}

void EmitLocalCopy(const Layout& layout, const Transfer& transfer, Step& step) {
  for (const auto& [tensor, box] : transfer.pieces) {
    const Shard& from = layout.old_shards[tensor];
    const Shard& to = layout.new_shards[tensor];
    step.packs.push_back({from.OffsetOf(box), from.box.width, to.OffsetOf(box), to.box.width,
                          box.width, box.height});
  }
}

void EmitMessages(const Ir& ir, const Transfer& transfer, Plan& plan) {
  const int first = transfer.path.front();
  const std::uint64_t outbox = ir.layouts[first].Outbox(transfer.path[1]);
  std::uint64_t buffer = outbox;
  int step = transfer.step;
  for (const auto& [from, to] : Hops(transfer.path)) {
    plan.programs[from][step].sends.push_back({to, transfer.origin, buffer, transfer.bytes()});
    buffer = ir.layouts[to].Inbox(from, step);
    plan.programs[to][step].receives.push_back({from, transfer.origin, buffer, transfer.bytes()});
    plan.sent_bytes += transfer.bytes();
    ++step;
  }
  std::uint64_t packed = 0;
  for (const auto& [tensor, box] : transfer.pieces) {
    const Shard& from = ir.layouts[first].old_shards[tensor];
    const Shard& to = ir.layouts[transfer.to].new_shards[tensor];
    plan.programs[first][transfer.step].packs.push_back(
        {from.OffsetOf(box), from.box.width, outbox + packed, box.width, box.width, box.height});
    plan.programs[transfer.to][step - 1].unpacks.push_back(
        {buffer + packed, box.width, to.OffsetOf(box), to.box.width, box.width, box.height});
    packed += box.bytes();
  }
}

}  // namespace

std::uint64_t Transfer::bytes() const {
  std::uint64_t total = 0;
  for (const Piece& piece : pieces) total += piece.box.bytes();
  return total;
}

Ir Lower(const Job& job) {
  Ir ir;
  ir.job = &job;
  for (int rank = 0; rank < job.ranks; ++rank) ir.layouts.emplace_back(job, rank);
  for (std::size_t tensor = 0; tensor < job.tensors.size(); ++tensor) {
    const Extent& grid = job.tensors[tensor].old_grid;
    const auto tiles = static_cast<int>(grid[0] * grid[1]);
    for (int to = 0; to < job.ranks; ++to) {
      const Box& wanted = ir.layouts[to].new_shards[tensor].box;
      for (int tile = 0; tile < tiles; ++tile) {
        const Box overlap = wanted.Intersect(ir.layouts[tile].old_shards[tensor].box);
        if (overlap.bytes() == 0) continue;
        Transfer& transfer = ir.transfers.emplace_back();
        transfer.pieces = {{tensor, overlap}};
        transfer.to = to;
        for (int rank = tile; rank < job.ranks; rank += tiles) transfer.holders.push_back(rank);
      }
    }
  }
  return ir;
}

void Route(Ir& ir) {
  std::vector<std::uint64_t> sent_bytes(ir.job->ranks);
  for (Transfer& transfer : ir.transfers) {
    transfer.path = CheapestPath(*ir.job, transfer, sent_bytes);
    for (const int rank : transfer.path) {
      if (rank != transfer.to) sent_bytes[rank] += transfer.bytes();
    }
  }
}

void Pack(Ir& ir) {
  struct Open {
    std::size_t index;
    std::uint64_t bytes;
  };
  std::map<std::vector<int>, Open> open;  // By path: the transfer that still has room.
  std::vector<Transfer> result;
  for (Transfer& transfer : ir.transfers) {
    const std::uint64_t bytes = transfer.bytes();
    if (bytes <= ir.job->chunk_bytes / 4) {
      const auto found = open.find(transfer.path);
      if (found != open.end() && found->second.bytes + bytes <= ir.job->chunk_bytes) {
        Transfer& joined = result[found->second.index];
        joined.pieces.insert(joined.pieces.end(), transfer.pieces.begin(), transfer.pieces.end());
        joined.origin = Origin::kPack;
        found->second.bytes += bytes;
        continue;
      }
      open[transfer.path] = {result.size(), bytes};
    }
    result.push_back(std::move(transfer));
  }
  ir.transfers = std::move(result);
}

void Chunk(Ir& ir) {
  const std::uint64_t limit = ir.job->chunk_bytes;
  std::vector<Transfer> result;
  for (Transfer& transfer : ir.transfers) {
    if (transfer.bytes() <= limit) {
      result.push_back(std::move(transfer));
      continue;
    }
    const Box whole = transfer.pieces.front().box;  // Pack leaves large transfers as one piece.
    const std::uint64_t width = std::min(whole.width, limit);
    const std::uint64_t height = limit / width;
    transfer.origin = Origin::kChunk;
    for (std::uint64_t row = 0; row < whole.height; row += height) {
      for (std::uint64_t column = 0; column < whole.width; column += width) {
        result.emplace_back(transfer).pieces.front().box =
            whole.Intersect({whole.row + row, whole.column + column, height, width});
      }
    }
  }
  ir.transfers = std::move(result);
}

void Schedule(Ir& ir) {
  std::set<std::pair<std::pair<int, int>, int>> taken;  // A link, and a step.
  std::map<std::vector<int>, int> earliest;             // By path: no step before it is free.
  for (Transfer& transfer : ir.transfers) {
    const auto hops = Hops(transfer.path);
    const auto is_free = [&](int step) {
      return std::none_of(hops.begin(), hops.end(), [&](const auto& hop) {
        return taken.count({hop, step++}) != 0;
      });
    };
    int& first = earliest[transfer.path];
    while (!is_free(first)) ++first;
    int step = transfer.step = first;
    for (const auto& hop : hops) taken.insert({hop, step++});
    ir.steps = std::max(ir.steps, step);
  }
}

Plan Emit(const Ir& ir) {
  Plan plan;
  plan.programs.assign(ir.job->ranks, Program(ir.steps));
  for (const Transfer& transfer : ir.transfers) {
    if (transfer.path.size() == 1) {
      EmitLocalCopy(ir.layouts[transfer.to], transfer, plan.programs[transfer.to][transfer.step]);
    } else {
      EmitMessages(ir, transfer, plan);
    }
  }
  return plan;
}

}  // namespace reshard
