// Members agree on an id without a word between them. The world's comes from the launcher's name
// for the job. Any other's comes from its parent's, its members, and how many with those members
// that parent has had: MPI has all members make them in the same order.

#include "capture/mpi/communicators.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <numeric>
#include <string_view>

#include "capture/mpi/payload.h"
#include "capture/mpi/requests.h"

namespace rankscope::mpi {
namespace {

using Table = std::unordered_map<MPI_Comm, std::shared_ptr<Comm>>;

Table* table = nullptr;  // Not a static object, since MPI may be used while those are destroyed.
Comm* world = nullptr;
int on_free_key = MPI_KEYVAL_INVALID;

/// Fifteen digits survive a spreadsheet.
constexpr std::uint64_t kIdMask = (std::uint64_t{1} << 49) - 1;

std::uint64_t Mix(std::uint64_t hash, std::uint64_t value) noexcept {
  hash = (hash + value + 1) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 29;
}

template <typename Range>
std::uint64_t MixAll(std::uint64_t hash, const Range& values) noexcept {
  for (const auto value : values) hash = Mix(hash, static_cast<std::uint32_t>(value));
  return hash;
}

std::uint64_t WorldId(int size) noexcept {
  if (size == 1) return Mix(static_cast<std::uint64_t>(rankscope_now_ns()), getpid());
  const char* job = std::getenv("PMIX_NAMESPACE");
  return MixAll(size, std::string_view(job == nullptr ? "" : job));
}

std::vector<int> Numbers(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// Empty if any is outside the world, as a spawned process is.
std::vector<int> WorldRanks(MPI_Comm handle) {
  int size = 0;
  PMPI_Comm_size(handle, &size);
  const std::vector<int> ranks = Numbers(size);
  std::vector<int> members(size);
  MPI_Group own, all;
  PMPI_Comm_group(handle, &own);
  PMPI_Comm_group(MPI_COMM_WORLD, &all);
  PMPI_Group_translate_ranks(own, size, ranks.data(), all, members.data());
  PMPI_Group_free(&own);
  PMPI_Group_free(&all);
  for (const int member : members) {
    if (member == MPI_UNDEFINED) return {};
  }
  return members;
}

int Neighbors(MPI_Comm handle, int rank) noexcept {
  int topology = MPI_UNDEFINED, count = 0, in = 0, weighted = 0;
  PMPI_Topo_test(handle, &topology);
  if (topology == MPI_CART) PMPI_Cartdim_get(handle, &count);
  if (topology == MPI_GRAPH) PMPI_Graph_neighbors_count(handle, rank, &count);
  if (topology == MPI_DIST_GRAPH) PMPI_Dist_graph_neighbors_count(handle, &in, &count, &weighted);
  return topology == MPI_CART ? 2 * count : count;
}

/// `way` sets apart the ways of making one that threads may take at the same time.
std::shared_ptr<Comm> Child(Comm& parent, const char* label, std::uint64_t way, int rank,
                            std::vector<int> members) {
  const std::uint64_t kind = MixAll(Mix(parent.id, way), members);
  const TableLock lock;
  return std::make_shared<Comm>(label, Mix(kind, ++parent.children[kind]), rank,
                                std::move(members));
}

std::shared_ptr<Comm> Copy(Comm& parent) noexcept try {
  std::shared_ptr<Comm> copy = Child(parent, "dup", 0, parent.rank, parent.members);
  copy->neighbors = parent.neighbors;
  return copy;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void KeepChild(Comm* parent, const char* label, std::uint64_t way, MPI_Comm handle) noexcept try {
  if (parent == nullptr || handle == MPI_COMM_NULL) return;
  std::vector<int> members = WorldRanks(handle);
  if (members.empty()) return;
  int rank = 0;
  PMPI_Comm_rank(handle, &rank);
  std::shared_ptr<Comm> child = Child(*parent, label, way, rank, std::move(members));
  child->neighbors = Neighbors(handle, rank);
  Keep(handle, std::move(child));
} catch (const std::bad_alloc&) {
  return;
}

/// An attribute's destructor, since that also hears of a free through the Fortran bindings.
int OnFree(MPI_Comm handle, int, void*, void*) {
  const TableLock lock;
  if (table != nullptr) table->erase(handle);
  return MPI_SUCCESS;
}

rankscope_call* BeginSetup(const Comm* parent, rankscope_wait wait) noexcept {
  const rankscope_call_start start = Describe(RANKSCOPE_SETUP, wait, {0, 0});
  return parent == nullptr ? nullptr : rankscope_call_begin(parent->recorded, &start);
}

/// Times `make`, which all members of `handle` call, and follows what it made. No label means a
/// copy.
template <typename Make>
int SetUp(MPI_Comm handle, const char* label, MPI_Comm* made, Make make) {
  Comm* parent = Find(handle);
  rankscope_call* call = BeginSetup(parent, RANKSCOPE_BLOCKED);
  const int error = make();
  End(call, error);
  if (error != MPI_SUCCESS || parent == nullptr) return error;
  if (label == nullptr) {
    Keep(*made, Copy(*parent));
  } else {
    KeepChild(parent, label, 0, *made);
  }
  return error;
}

}  // namespace

Comm::Comm(const char* label, std::uint64_t agreed_id, int own_rank, std::vector<int> world_ranks)
    : id(agreed_id & kIdMask),
      rank(own_rank),
      members(std::move(world_ranks)),
      recorded(rankscope_comm_create(label, id, rank, static_cast<int>(size()), members.data())) {}

Comm::~Comm() {
  rankscope_call_discard(probe.call);
  rankscope_comm_destroy(recorded);
}

Comm* Find(MPI_Comm handle) noexcept {
  if (handle == MPI_COMM_WORLD || world == nullptr) return world;
  {
    const TableLock lock;
    if (const auto found = table->find(handle); found != table->end()) return found->second.get();
  }
  static std::atomic<bool> noted{false};
  if (handle != MPI_COMM_NULL && !noted.load(std::memory_order_relaxed) && !noted.exchange(true)) {
    rankscope_note("unseen MPI communicators",
                   "the program uses an intercommunicator, or one that was made in Fortran or by a "
                   "call of MPI 4; calls on it are not timed");
  }
  return nullptr;
}

void Keep(MPI_Comm handle, std::shared_ptr<Comm> comm) noexcept try {
  if (!comm) return;
  PMPI_Comm_set_attr(handle, on_free_key, nullptr);
  const TableLock lock;
  (*table)[handle] = std::move(comm);
} catch (const std::bad_alloc&) {
  return;
}

void StartCommunicators() noexcept try {
  int rank = 0, size = 0;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  PMPI_Comm_size(MPI_COMM_WORLD, &size);
  PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, OnFree, &on_free_key, nullptr);
  rankscope_set_rank(rank);
  const auto all = std::make_shared<Comm>("world", WorldId(size), rank, Numbers(size));
  table = new Table{{MPI_COMM_WORLD, all}, {MPI_COMM_SELF, Child(*all, "self", 1, 0, {rank})}};
  world = all.get();
} catch (const std::bad_alloc&) {
  rankscope_note("unseen MPI calls", "there was no memory to follow the world's communicator");
}

void StopCommunicators() noexcept {
  world = nullptr;
  delete table;
  table = nullptr;
}

}  // namespace rankscope::mpi

using namespace rankscope::mpi;

int rankscope_MPI_Comm_dup(MPI_Comm comm, MPI_Comm* made) {
  return SetUp(comm, nullptr, made, [&] { return next.Comm_dup(comm, made); });
}

int rankscope_MPI_Comm_dup_with_info(MPI_Comm comm, MPI_Info info, MPI_Comm* made) {
  return SetUp(comm, nullptr, made, [&] { return next.Comm_dup_with_info(comm, info, made); });
}

int rankscope_MPI_Comm_idup(MPI_Comm comm, MPI_Comm* made, MPI_Request* request) {
  Comm* parent = Find(comm);
  rankscope_call* call = BeginSetup(parent, RANKSCOPE_POSTED);
  const int error = next.Comm_idup(comm, made, request);
  if (Request* kept = Follow(call, error, request)) {
    kept->comm = Copy(*parent);
    kept->makes = *made;
  }
  return error;
}

int rankscope_MPI_Comm_split(MPI_Comm comm, int color, int key, MPI_Comm* made) {
  return SetUp(comm, "split", made, [&] { return next.Comm_split(comm, color, key, made); });
}

int rankscope_MPI_Comm_split_type(MPI_Comm comm, int type, int key, MPI_Info info, MPI_Comm* made) {
  return SetUp(comm, "split_type", made,
               [&] { return next.Comm_split_type(comm, type, key, info, made); });
}

int rankscope_MPI_Comm_create(MPI_Comm comm, MPI_Group group, MPI_Comm* made) {
  return SetUp(comm, "create", made, [&] { return next.Comm_create(comm, group, made); });
}

int rankscope_MPI_Cart_create(MPI_Comm comm, int count, const int* sizes, const int* periodic,
                              int reorder, MPI_Comm* made) {
  return SetUp(comm, "cart", made,
               [&] { return next.Cart_create(comm, count, sizes, periodic, reorder, made); });
}

int rankscope_MPI_Cart_sub(MPI_Comm comm, const int* kept, MPI_Comm* made) {
  return SetUp(comm, "cart_sub", made, [&] { return next.Cart_sub(comm, kept, made); });
}

int rankscope_MPI_Graph_create(MPI_Comm comm, int nodes, const int* index, const int* edges,
                               int reorder, MPI_Comm* made) {
  return SetUp(comm, "graph", made,
               [&] { return next.Graph_create(comm, nodes, index, edges, reorder, made); });
}

int rankscope_MPI_Dist_graph_create(MPI_Comm comm, int count, const int* sources,
                                    const int* degrees, const int* targets, const int* weights,
                                    MPI_Info info, int reorder, MPI_Comm* made) {
  return SetUp(comm, "dist_graph", made, [&] {
    return next.Dist_graph_create(comm, count, sources, degrees, targets, weights, info, reorder,
                                  made);
  });
}

int rankscope_MPI_Dist_graph_create_adjacent(MPI_Comm comm, int in, const int* sources,
                                             const int* in_weights, int out, const int* targets,
                                             const int* out_weights, MPI_Info info, int reorder,
                                             MPI_Comm* made) {
  return SetUp(comm, "dist_graph", made, [&] {
    return next.Dist_graph_create_adjacent(comm, in, sources, in_weights, out, targets, out_weights,
                                           info, reorder, made);
  });
}

// Not all members of the parent make these two calls, so they take no number on it, and have no
// row.

int rankscope_MPI_Comm_create_group(MPI_Comm comm, MPI_Group group, int tag, MPI_Comm* made) {
  const int error = next.Comm_create_group(comm, group, tag, made);
  if (error == MPI_SUCCESS) KeepChild(Find(comm), "create_group", 3 + std::uint64_t(tag), *made);
  return error;
}

int rankscope_MPI_Intercomm_merge(MPI_Comm comm, int high, MPI_Comm* made) {
  const int error = next.Intercomm_merge(comm, high, made);
  if (error == MPI_SUCCESS) KeepChild(world, "merge", 2, *made);
  return error;
}
