#include "record/comm_state.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "base/fork.h"
#include "base/format.h"
#include "base/text.h"
#include "record/box.h"
#include "record/names.h"

namespace rankscope {

std::string_view ToString(CollectiveKind kind) noexcept {
  static constexpr std::array<std::string_view, 17> kWords = {
      "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce",
      "gather",     "scatter",    "barrier",        "send",       "recv",      "copy",
      "group",      "scan",       "neighbor",       "setup",      "teardown"};
  const auto index = static_cast<std::size_t>(kind);
  return index < kWords.size() ? kWords[index] : "";
}

namespace internal {
namespace {

constexpr std::size_t kClosedKept = 256;
constexpr std::size_t kIdsRemembered = 4096;

// Heartbeats repeat the members, so in a large communicator only the first few ranks list them.
constexpr int kAllListMembersUpTo = 64;
constexpr int kRanksThatListMembers = 4;

std::atomic<std::uint64_t> created{0};

/// Those that no one holds. They are freed under the registry's mutex, which Release must not take.
std::atomic<CommState*> buried{nullptr};

void RaiseTo(std::atomic<std::int64_t>& value, std::int64_t least) noexcept {
  std::int64_t last = value.load(std::memory_order_relaxed);
  while (least > last && !value.compare_exchange_weak(last, least, std::memory_order_release)) {
  }
}

bool IsCollective(CollectiveKind kind) noexcept {
  return kind < CollectiveKind::kSend || kind > CollectiveKind::kGroup;
}

}  // namespace

/// What recovery knows of a communicator. Its label, id and members follow it.
struct CommState::Copy {
  std::atomic<const CommState*> of;  // Written last. Null while it is spare, and after a fork.
  Copy* next_spare;
  std::size_t bytes;
  std::uint64_t number;
  std::array<std::size_t, 3> text_sizes;
  std::int32_t rank, size, member_rank;
  std::atomic<bool> aborted, closed;
  std::atomic<std::int32_t> context_rank;
  std::atomic<std::int64_t> enqueued, finished;
};

struct CommState::Registry {
  /// The latest communicator that this process has made under an id.
  struct Life {
    int number = 0;
    int size = 0;
    std::set<int> ranks;  // Those made here.
  };

  /// Which communicator of this id a new member belongs to, from 1.
  int LifeOf(std::uint64_t id, int rank, int size) {
    if (lives.count(id) == 0) id_order.push_back(id);
    Life& life = lives[id];
    if (life.number == 0 || life.size != size || life.ranks.count(rank) != 0) {
      life = {life.number + 1, size, {}};
    }
    life.ranks.insert(rank);
    const int number = life.number;
    if (id_order.size() > kIdsRemembered) {
      lives.erase(id_order.front());
      id_order.pop_front();
    }
    return number;
  }

  std::mutex mutex;
  std::map<std::uint64_t, CommState*> open;
  std::deque<CommState*> closed;
  std::map<std::uint64_t, Life> lives;
  std::deque<std::uint64_t> id_order;
  bool defer_freeing = false;
  std::map<std::size_t, Copy*> spare_copies;  // By size, each the first of a list.
  std::map<const CommState*, CommState*> revived;
};

CommState::Registry& CommState::All() {
  static ProcessLocal<Registry> registry;
  return registry.Get();
}

/// Messages with one tag keep their order, so both ends can count them alike. Tags are unbounded,
/// and so share counters: a prime number of them, since tags often come in round steps. Where two
/// tags of one counter overtake each other the ends disagree, so no two small tags share one.
struct CommState::TagLanes {
  static constexpr unsigned kCount = 251;
  std::array<std::atomic<std::int64_t>, kCount> sends{}, receives{};
};

CommState::~CommState() {
  FreePeerCounters();
  GiveUp(copy_);
}

void CommState::GiveUp(Copy* copy) noexcept {
  if (copy == nullptr || copy->of.exchange(nullptr) != this) return;
  copy->next_spare = std::exchange(All().spare_copies[copy->bytes], copy);
}

void CommState::MakeCopy(Registry& all) noexcept try {
  if (Box() == nullptr) return;
  std::size_t bytes = 256;
  while (bytes < sizeof(Copy) + label_.size() + id_.size() + members_.size()) bytes *= 2;
  Copy*& spare = all.spare_copies[bytes];
  if (spare != nullptr) {
    copy_ = std::exchange(spare, spare->next_spare);
  } else {
    copy_ = static_cast<Copy*>(TakeFromBox(bytes));
    if (copy_ == nullptr) return;
    ListInBox(Boxed::kCommunicator, 0, copy_, bytes);
  }
  copy_->bytes = bytes;
  copy_->number = number_;
  copy_->text_sizes = {label_.size(), id_.size(), members_.size()};
  copy_->rank = rank_;
  copy_->size = size_;
  copy_->member_rank = member_rank_;
  copy_->aborted = aborted();
  copy_->closed = false;
  char* next = reinterpret_cast<char*>(copy_ + 1);
  for (const std::string* text : {&label_, &id_, &members_}) next += text->copy(next, text->size());
  UpdateCopy();
  copy_->of.store(this, std::memory_order_release);
} catch (const std::bad_alloc&) {
  return;
}

void CommState::UpdateCopy() noexcept {
  if (copy_ == nullptr) return;
  constexpr auto kRelaxed = std::memory_order_relaxed;
  copy_->enqueued.store(enqueued_.load(kRelaxed), kRelaxed);
  copy_->finished.store(finished_.load(kRelaxed), kRelaxed);
  copy_->context_rank.store(context_rank_.load(kRelaxed), kRelaxed);
}

void CommState::Revive(const void* memory) {
  const auto& copy = *static_cast<const Copy*>(memory);
  if (copy.of == nullptr) return;
  CommState& state = *Revived(copy.of);
  const char* next = reinterpret_cast<const char*>(&copy + 1);
  const std::size_t* size = copy.text_sizes.data();
  for (std::string* text : {&state.label_, &state.id_, &state.members_}) {
    next += text->assign(next, *size++).size();
  }
  state.number_ = copy.number;
  state.rank_ = copy.rank;
  state.size_ = copy.size;
  state.member_rank_ = copy.member_rank;
  state.aborted_ = copy.aborted.load();
  state.context_rank_ = copy.context_rank.load();
  state.finished_ = copy.finished.load();
  state.enqueued_ = std::max(copy.enqueued.load(), copy.finished.load());
  Registry& all = All();
  if (!copy.closed) {
    all.open.emplace(state.number_, &state);
    return;
  }
  const auto older = [&](const CommState* other) { return other->number_ < state.number_; };
  all.closed.insert(std::partition_point(all.closed.begin(), all.closed.end(), older), &state);
  if (all.closed.size() > kClosedKept) all.closed.pop_front();
}

CommState* CommState::Revived(const CommState* address) {
  CommState*& state = All().revived[address];
  if (state == nullptr) {
    state = new CommState;
    state->rank_ = state->size_ = kNull<I32>;  // Until its copy is found, if it has one.
    state->number_ = UINT64_MAX;
    state->references_ = INT64_MAX / 2;
  }
  return state;
}

bool CommState::HadFinished(const PendingRow& call) {
  const std::string_view kind = call.kind.view();
  if (call.seq == kNull<I64> || kind == "send" || kind == "recv" || kind == "group") return false;
  return std::any_of(All().revived.begin(), All().revived.end(), [&](const auto& entry) {
    const CommState& state = *entry.second;
    return state.id_ == call.comm_id.view() && state.rank_ == call.comm_rank &&
           state.finished_ >= call.seq;
  });
}

void CommState::SetProgress(std::int64_t enqueued, std::int64_t finished) noexcept {
  enqueued_.store(enqueued, std::memory_order_relaxed);
  finished_.store(finished, std::memory_order_release);
  UpdateCopy();
}

void CommState::MarkAborted() noexcept {
  aborted_.store(true, std::memory_order_release);
  if (copy_ != nullptr) copy_->aborted = true;
}

void CommState::DeferFreeing(bool defer) noexcept {
  const Kept locked;
  All().defer_freeing = defer;
}

void CommState::Sweep() noexcept {
  if (buried.load(std::memory_order_relaxed) == nullptr) return;
  const Kept locked;
  FreeBuried();
}

void CommState::FreePeerCounters() noexcept {
  for (int peer = 0; tag_seq_ && peer < size_; ++peer) delete tag_seq_[peer].load();
  tag_seq_.reset();
  peer_seq_.reset();
}

void CommState::Bury() noexcept {
  next_buried_ = buried.load(std::memory_order_relaxed);
  while (!buried.compare_exchange_weak(next_buried_, this)) {
  }
}

void CommState::FreeBuried() noexcept {
  for (CommState* state = buried.exchange(nullptr); state != nullptr;) {
    CommState* next = state->next_buried_;
    delete state;
    state = next;
  }
}

CommState::Kept::Kept() { All().mutex.lock(); }
CommState::Kept::~Kept() { All().mutex.unlock(); }

void CommState::SetNames(std::string_view label, const std::vector<int>& members) {
  std::array<char, kMaxNameBytes> cut;
  if (!label.empty()) label_.assign(cut.data(), CopyCut(label, cut.data(), cut.size()));
  if (members.empty()) return;
  member_rank_ = members[rank_];
  if (size_ <= kAllListMembersUpTo || rank_ < kRanksThatListMembers) {
    members_ = Format("[{}]", Join(members, ","));
  }
}

void CommState::Rename(std::string_view label, const std::vector<int>& members,
                       std::int32_t world_rank) {
  const std::lock_guard lock(All().mutex);
  if (world_rank != kNull<I32>) member_rank_ = world_rank;
  SetNames(label, members);
  Copy* old = std::exchange(copy_, nullptr);
  MakeCopy(All());
  if (old != nullptr && copy_ != nullptr) copy_->closed = old->closed.load();
  GiveUp(old);
}

CommState* CommState::Create(std::string_view label, std::uint64_t id, int rank, int size,
                             const std::vector<int>& members) {
  const auto release = [](CommState* state) { state->Release(); };
  std::unique_ptr<CommState, decltype(release)> state(new CommState, release);
  state->rank_ = rank;
  state->size_ = size;
  state->SetNames(label, members);
  state->context_rank_ = OrNull<I32>(CurrentContext().rank);
  state->peer_seq_ = std::make_unique<std::atomic<std::int64_t>[]>(2 * std::size_t(size));
  state->tag_seq_ = std::make_unique<std::atomic<TagLanes*>[]>(size);

  Registry& all = All();
  const std::lock_guard lock(all.mutex);
  // A communicator that is made again under its old id starts at 1 again, so it gets a new text.
  const int life = all.LifeOf(id, rank, size);
  state->id_ = life == 1 ? std::to_string(id) : Format("{}#{}", id, life);
  state->number_ = ++created;
  all.open.emplace(state->number_, state.get());
  state->MakeCopy(all);
  return state.release();
}

void CommState::Close() noexcept try {
  Registry& all = All();
  const std::lock_guard lock(all.mutex);
  const auto found = all.open.find(number_);
  if (found == all.open.end() || found->second != this) return;  // Made before a fork.
  all.closed.push_back(this);
  all.open.erase(found);
  if (copy_ != nullptr) copy_->closed = true;
  if (all.closed.size() > kClosedKept) {
    all.closed.front()->Release();
    all.closed.pop_front();
  }
  // One that only this list holds will number no more calls.
  for (CommState* state : all.closed) {
    if (state->references_.load(std::memory_order_acquire) == 1) state->FreePeerCounters();
  }
  if (!all.defer_freeing) FreeBuried();
} catch (const std::bad_alloc&) {
  return;  // It stays listed as open.
}

std::int64_t CommState::Enqueue(CollectiveKind kind, std::int32_t peer, std::int32_t tag) noexcept {
  if (member_rank_ == kNull<I32>) {
    if (const auto rank = CurrentContext().rank) {
      context_rank_.store(*rank, std::memory_order_relaxed);
    }
  }
  std::atomic<std::int64_t>* last = Sequence(kind, peer, tag);
  if (last == nullptr) return kNull<I64>;
  const std::int64_t seq = last->fetch_add(1, std::memory_order_relaxed) + 1;
  UpdateCopy();
  return seq;
}

void CommState::Retract(CollectiveKind kind, std::int32_t peer, std::int32_t tag) noexcept {
  if (auto* last = Sequence(kind, peer, tag)) last->fetch_sub(1, std::memory_order_relaxed);
  UpdateCopy();
}

std::atomic<std::int64_t>* CommState::Sequence(CollectiveKind kind, std::int32_t peer,
                                               std::int32_t tag) noexcept {
  if (IsCollective(kind)) return &enqueued_;
  const bool send = kind == CollectiveKind::kSend;
  if (peer < 0 || peer >= size_ || (!send && kind != CollectiveKind::kRecv)) return nullptr;
  if (tag < 0) return &peer_seq_[send ? peer : size_ + peer];
  TagLanes* lanes = tag_seq_[peer].load(std::memory_order_acquire);
  if (lanes == nullptr) {
    std::unique_ptr<TagLanes> fresh(new (std::nothrow) TagLanes);
    if (!fresh) return nullptr;
    if (tag_seq_[peer].compare_exchange_strong(lanes, fresh.get())) lanes = fresh.release();
  }
  return &(send ? lanes->sends : lanes->receives)[static_cast<unsigned>(tag) % TagLanes::kCount];
}

void CommState::Finish(CollectiveKind kind, std::int64_t seq) noexcept {
  if (!IsCollective(kind)) return;
  RaiseTo(enqueued_, seq);  // For a source that numbers its calls itself.
  RaiseTo(finished_, seq);
  UpdateCopy();
}

void CommState::List(const std::function<void(const CommunicatorRow&)>& add) {
  const auto describe = [&](const CommState& state, const char* word) {
    CommunicatorRow row;
    state.Describe({}, row);
    if (row.rank == kNull<I32>) row.rank = state.context_rank_.load(std::memory_order_relaxed);
    row.members = state.members_;
    row.finished_seq = state.finished_.load(std::memory_order_acquire);  // First: never the larger.
    row.enqueued_seq = state.enqueued_.load(std::memory_order_relaxed);
    row.state = state.aborted() ? "aborted" : word;
    add(row);
  };
  Registry& all = All();
  const std::lock_guard lock(all.mutex);
  for (const auto& entry : all.open) describe(*entry.second, "open");
  for (const CommState* state : all.closed) describe(*state, "closed");
}

void CommState::ForgetClosed() noexcept {
  Registry& all = All();
  const std::lock_guard lock(all.mutex);
  for (CommState* state : all.closed) state->Release();
  all.closed.clear();
  FreeBuried();
  all.lives.clear();
  all.id_order.clear();
}

}  // namespace internal
}  // namespace rankscope
