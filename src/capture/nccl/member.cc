#include "capture/nccl/member.h"

#include <algorithm>

namespace rankscope::nccl_plugin {
namespace {

/// A host cannot run further ahead of its GPU than about a thousand kernels, of many calls each.
constexpr std::size_t kMostOpen = 65536;
/// In the light mode, so many calls are remembered in case the network takes them up.
constexpr std::size_t kRemembered = 2048;

/// NCCL reports each channel apart, so one's events may be this far behind another's.
constexpr std::int64_t kStragglersNs = 100 * kMillisecondNs;

std::string LabelOf(const char* given, int size) {
  return given != nullptr && *given != '\0' ? given : "nccl of " + std::to_string(size);
}

}  // namespace

Member::Member(const Settings& settings, const char* label, std::uint64_t id, int rank, int size)
    : settings_(settings),
      id_(id),
      rank_(rank),
      size_(size),
      comm_(rankscope_comm_create(LabelOf(label, size).c_str(), id, rank, size, nullptr)),
      links_(comm_, settings.links_one_in) {
  ShowProgress(0);
}

Member::~Member() { rankscope_comm_destroy(comm_); }

void Member::Issue(Ticket ticket, const Event& event) {
  Ledger<Call>& ledger = event.captured ? captured_ : issued_;
  if (ledger.size() == kMostOpen) {
    if (!event.captured) Untimed(ledger.front(), RANKSCOPE_NONE);
    ledger.PopFront();
  }
  ledger.Add({}).Issue(ticket, event, size_);
  if (event.captured && settings_.light) {
    rankscope_note("unseen NCCL calls in graphs", "their replays need RANKSCOPE_NCCL=full");
  }
}

/// Begins `call` from what the program issued, as far as that is known.
void Member::TakeIssued(const Event& event, Call& call) {
  const Launched& launched = event.launched;
  Call* issued = (event.captured ? captured_ : issued_).Find(launched.issued);
  if (issued != nullptr && !issued->over) call = *issued;
  if (issued == nullptr || issued->over || event.captured) return;
  issued->over = true;
  // Groups are launched in order, so what an earlier one left is a call that NCCL tells no more of.
  for (; !issued_.empty(); issued_.PopFront()) {
    Call& oldest = issued_.front();
    const bool earlier = oldest.ticket < launched.issued && oldest.group != call.group;
    if (!oldest.over && !earlier) break;
    Untimed(oldest, RANKSCOPE_NONE);
  }
}

void Member::Launch(Ticket ticket, const Event& event) {
  Call call;
  TakeIssued(event, call);
  call.Launch(ticket, event, size_);
  if (!event.grouped) kernel_ = ticket;
  call.kernel = kernel_;
  if (call.kernel != ticket) {
    call.row.group = static_cast<std::int64_t>(kernel_);
    if (Call* first = launched_.Find(kernel_)) first->row.group = call.row.group;
  }
  if (!call.is_message()) enqueued_seq_ = std::max(enqueued_seq_, call.row.seq);
  // A graph that was queued before an abort may still be launched, but is not heard to end.
  if (!event.captured && doubts_.ClearedBy(call)) Release(RANKSCOPE_OK);

  if (launched_.size() == kMostOpen) return rankscope_watched_calls_dropped(1);
  Call& open = launched_.Add(call);
  // Symmetric kernels have no protocol, and report no channels from inside a graph.
  const bool silent = open.is_message() ? open.row.peer == rank_ || open.row.bytes == 0
                                        : event.captured && open.protocol[0] == '\0';
  if (settings_.light) {
    Untimed(open, RANKSCOPE_NONE);
  } else if (silent || open.channels == 0) {
    PassOver(open);
  }
}

void Member::ChannelBegan(const Stamp& stamp, std::int64_t now_ns) {
  Call* call = launched_.Find(stamp.call);
  if (call == nullptr || call->over) return;
  if (stamp.time_ns != 0) clock_.Heard(stamp.gpu_ns, stamp.time_ns, call->row.enqueue_ns);
  if (call->began++ == 0 || stamp.gpu_ns < call->first_gpu_ns) {
    call->first_gpu_ns = stamp.gpu_ns;
    call->row.start_ns =
        std::clamp(clock_.ToHost(stamp.gpu_ns), std::min(call->row.enqueue_ns, now_ns), now_ns);
  }
  call->heard_ns = now_ns;
}

void Member::ChannelEnded(const Stamp& stamp, std::int64_t now_ns) {
  Call* call = launched_.Find(stamp.call);
  if (call == nullptr || call->over || call->ended == call->began) return;
  call->last_gpu_ns = std::max(call->last_gpu_ns, stamp.gpu_ns);
  call->heard_ns = now_ns;
  kernel_ended_ = std::max(kernel_ended_, call->kernel);
  const bool all = ++call->ended == call->began && call->channels > 0;
  if (all && call->ended >= call->channels) Finish(*call, now_ns);
}

void Member::Network(Ticket call, int change, std::int64_t now_ns) {
  Call* found = launched_.Find(call);
  if (found == nullptr || !settings_.light) return;
  found->on_network = std::max(found->on_network + change, 0);
  if (change < 0) network_moved_ns_ = now_ns;
}

void Member::Finish(Call& call, std::int64_t now_ns) {
  call.over = true;
  call.heard_ns = now_ns;
  call.row.timer = "kernel";
  // Negative where NCCL's reader fell behind, and took a later call's start.
  call.row.duration_ns = static_cast<std::int64_t>(call.last_gpu_ns - call.first_gpu_ns);
  if (aborted_) return Publish(call, RANKSCOPE_ABORTED);
  if (!call.is_message()) finished_seq_ = std::max(finished_seq_, call.row.seq);
  if (doubts_.ClearedBy(call)) Release(RANKSCOPE_OK);
  if (!doubts_.Hold(call)) Publish(call, RANKSCOPE_OK);
}

void Member::Untimed(Call& call, std::int32_t status) {
  if (call.over) return;
  call.over = true;
  call.row.timer = call.began > 0 ? "kernel" : "enqueue";
  Publish(call, status);
}

/// For a call whose end will not be heard of. It must not look stuck.
void Member::PassOver(Call& call) { Untimed(call, aborted_ ? RANKSCOPE_ABORTED : RANKSCOPE_NONE); }

void Member::Release(std::int32_t status) {
  if (status == RANKSCOPE_NONE && !doubts_.held().empty()) {
    rankscope_note("NCCL's last calls",
                   "a long call ended just before its communicator or process did, perhaps by an "
                   "abort: its status is empty");
  }
  for (Call& call : doubts_.held()) Publish(call, status);
  doubts_.held().clear();
}

/// Whether `kernel` is over, so that no more of its channels will report. A communicator runs one
/// kernel at a time, and a kernel never rests between its calls.
bool Member::IsPast(Ticket kernel) {
  if (kernel != kernel_ended_ || kernel != ended_lately_[0]) return kernel < ended_lately_[0];
  const auto running = [](const Call& other) { return !other.over && other.began > other.ended; };
  return std::none_of(launched_.begin(), launched_.end(), running);
}

/// Ends a call of a kernel that is over, unless one of its channels is still open.
void Member::EndQuiet(Call& call) {
  if (call.over || call.began != call.ended) return;
  call.began > 0 ? Finish(call, call.heard_ns) : PassOver(call);
}

void Member::Settle(std::int64_t now_ns) {
  links_.Publish(now_ns - kSecondNs);
  if (now_ns - looked_ns_ > kStragglersNs) {
    ended_lately_ = {ended_lately_[1], kernel_ended_};
    looked_ns_ = now_ns;
  }
  if (doubts_.Expired(now_ns)) Release(RANKSCOPE_OK);
  for (; !launched_.empty(); launched_.PopFront()) {
    Call& call = launched_.front();
    if (settings_.light) {
      if (launched_.size() <= kRemembered || call.on_network > 0) break;
      continue;
    }
    if (!call.over && IsPast(call.kernel)) EndQuiet(call);
    if (!call.over) break;
    if (!call.is_message() && !aborted_) {
      finished_seq_ = std::max(finished_seq_, call.row.seq);
    }
  }
  ShowProgress(enqueued_seq_);
}

void Member::GiveUp(Ticket last) {
  links_.ForgetOpen();
  // Those whose launch was lost are counted as dropped.
  while (!issued_.empty() && issued_.front().ticket <= last) issued_.PopFront();
  for (Call& call : launched_) {
    if (call.ticket > last) break;
    call.on_network = 0;
    PassOver(call);
  }
}

void Member::EndAllQuiet() {
  for (Call& call : launched_) {
    if (call.began > 0 || call.kernel < kernel_ended_) EndQuiet(call);
  }
}

void Member::EndAll(std::int32_t status) {
  for (; !launched_.empty(); launched_.PopFront()) {
    Call& call = launched_.front();
    if (!call.over && call.began > 0 && status == RANKSCOPE_ABORTED) {
      call.row.duration_ns = rankscope_now_ns() - call.row.start_ns;
    }
    Untimed(call, status);
  }
  for (; !issued_.empty(); issued_.PopFront()) Untimed(issued_.front(), RANKSCOPE_NONE);
  links_.Publish(INT64_MAX);
}

void Member::Abort() {
  Release(RANKSCOPE_OK);
  aborted_ = true;
  rankscope_comm_abort(comm_);
}

void Member::Finalize() {
  EndAllQuiet();
  // A destroy waits for the kernels, so one that was cut short means an abort. One that never
  // began may also have run after NCCL had stopped looking.
  const auto cut_short = [](const Call& call) {
    return (!call.over && call.began > call.ended) || call.on_network > 0;
  };
  const bool cut = std::any_of(launched_.begin(), launched_.end(), cut_short);
  Release(cut ? RANKSCOPE_ABORTED : RANKSCOPE_NONE);
  if (cut) Abort();
  EndAll(aborted_ ? RANKSCOPE_ABORTED : RANKSCOPE_UNFINISHED);
  ShowProgress(enqueued_seq_);
}

void Member::Stop() {
  EndAllQuiet();
  Release(RANKSCOPE_NONE);  // A program that an abort has woken may exit before the abort returns.
  EndAll(aborted_ ? RANKSCOPE_ABORTED : RANKSCOPE_UNFINISHED);
}

void Member::List(rankscope_listing* listing, const Threads& threads, std::int64_t moved_ns) {
  bool behind = false;
  for (Call& call : launched_) {
    if (settings_.light ? call.on_network == 0 : call.over) continue;
    behind = true;
    call.row.started = settings_.light ? RANKSCOPE_NONE : call.began > 0 ? 1 : 0;
    call.row.progress_ns = settings_.light  ? network_moved_ns_
                           : call.began > 0 ? call.heard_ns
                                            : moved_ns;
    call.row.progress_ns = std::max(call.row.progress_ns, call.row.enqueue_ns);
    rankscope_watched_call_list(listing, comm_, call.Row(device_.c_str()));
  }
  std::int64_t seq = enqueued_seq_;
  for (Call call : issued_) {
    const auto found = threads.find(call.row.thread);
    const GroupProgress groups = found != threads.end() ? found->second : GroupProgress();
    // Once its thread has gone on, it may be one of those that NCCL tells no more of.
    if (call.over || call.ticket < groups.returned) continue;
    const bool message = call.is_message();
    if (!message) call.row.seq = ++seq;
    // A thread that stays inside NCCL is connecting to the other members, and so waits for them.
    if (!behind && !message && (!call.in_open_group || call.ticket < groups.ending)) {
      call.row.blocked = 1;
    } else {
      call.row.started = 0;
    }
    call.row.progress_ns = std::max(moved_ns, call.row.enqueue_ns);
    rankscope_watched_call_list(listing, comm_, call.Row(device_.c_str()));
  }
  ShowProgress(seq);
}

void Member::Name(std::uint32_t number, const Names& names) {
  if (names_ != 0 || names.rank != rank_ || names.size != size_) return;
  names_ = number;
  device_ = names.device;
  const bool listed = !names.members.empty();
  if (listed) {
    world_rank_ = names.members[rank_];
    guessed_ = false;
  }
  rankscope_comm_rename(comm_, names.label.c_str(), listed ? names.members.data() : nullptr,
                        RANKSCOPE_NONE);
}

void Member::SetWorldRank(std::int32_t rank, bool guessed) {
  guessed_ = guessed;
  world_rank_ = rank;
  rankscope_comm_rename(comm_, nullptr, nullptr, rank);
}

void Member::Publish(Call& call, std::int32_t status) const {
  call.row.status = status;
  if (call.recorded) rankscope_watched_call_add(comm_, call.Row(device_.c_str()));
}

void Member::ShowProgress(std::int64_t enqueued_seq) {
  rankscope_comm_set_progress(comm_, enqueued_seq,
                              settings_.light ? RANKSCOPE_NONE : finished_seq_);
}

}  // namespace rankscope::nccl_plugin
