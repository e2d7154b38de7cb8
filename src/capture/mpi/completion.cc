// Starting, waiting for, testing and freeing requests.

#include <array>
#include <memory>
#include <new>
#include <utility>

#include "capture/mpi/requests.h"

using namespace rankscope::mpi;

namespace {

/// On the stack unless it is long. Null if there is no memory.
template <typename T>
class Scratch {
 public:
  T* Reserve(int count) noexcept {
    if (count <= static_cast<int>(near_.size())) return near_.data();
    far_.reset(new (std::nothrow) T[count]);
    return far_.get();
  }

 private:
  std::array<T, 64> near_;
  std::unique_ptr<T[]> far_;
};

/// The requests that one call of MPI is given. Those that it has not ended stay posted, or polled.
class Batch {
 public:
  Batch(int count, const MPI_Request* handles) noexcept
      : handles_(handles),
        requests_(request_room_.Reserve(count)),
        calls_(call_room_.Reserve(count)),
        count_(handles == nullptr || requests_ == nullptr || calls_ == nullptr ? 0 : count) {
    const TableLock lock;
    for (int i = 0; i < count_; ++i) {
      requests_[i] = handles[i] == MPI_REQUEST_NULL ? nullptr : Claim(handles[i]);
      calls_[i] = requests_[i] == nullptr ? nullptr : requests_[i]->call;
      if (calls_[i] != nullptr) ++open_;
    }
  }

  ~Batch() {
    // After an error, MPI may have freed requests without saying how they ended.
    for (int i = 0; open_ > 0 && i < count_; ++i) {
      if (handles_[i] == MPI_REQUEST_NULL) Complete(i, MPI_ERR_OTHER, nullptr);
    }
    if (blocked_) Set(RANKSCOPE_POSTED);
    const TableLock lock;
    for (int i = 0; i < count_; ++i) {
      if (requests_[i] == nullptr) continue;
      if (handles_[i] == MPI_REQUEST_NULL) {
        Remove(*requests_[i]);
      } else {
        Release(*requests_[i]);
      }
    }
  }

  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;

  Request* operator[](int index) const noexcept {
    return index >= 0 && index < count_ ? requests_[index] : nullptr;
  }

  void Set(rankscope_wait wait) noexcept {
    blocked_ = wait == RANKSCOPE_BLOCKED || wait == RANKSCOPE_BLOCKED_ON_ANY;
    if (open_ > 0) rankscope_calls_wait(calls_, count_, wait);
  }

  /// Where MPI may write the statuses, also if the program ignores them.
  MPI_Status* Statuses(MPI_Status* given) noexcept {
    MPI_Status* own =
        given == MPI_STATUSES_IGNORE && open_ > 0 ? status_room_.Reserve(count_) : nullptr;
    return own == nullptr ? given : own;
  }

  void Complete(int index, int error, const MPI_Status* status) noexcept {
    Request* request = (*this)[index];
    if (request == nullptr || request->call == nullptr) return;
    int cancelled = request->cancelling && error == MPI_SUCCESS;
    if (cancelled != 0 && status != nullptr) PMPI_Test_cancelled(status, &cancelled);
    if (cancelled != 0) {
      rankscope_call_result result = RANKSCOPE_CALL_RESULT_INIT;
      result.status = RANKSCOPE_CANCELLED;
      rankscope_call_end(request->call, &result);
    } else {
      End(request->call, error, request->receives ? status : nullptr);
    }
    request->call = calls_[index] = nullptr;
    request->cancelling = false;
    --open_;
    if (request->makes != MPI_COMM_NULL && error == MPI_SUCCESS)
      Keep(request->makes, std::move(request->comm));
  }

  /// After a call that ends several. Null `indices` mean the first `done`.
  void CompleteMany(int error, int done, const int* indices, const MPI_Status* statuses) noexcept {
    const bool told = statuses != MPI_STATUSES_IGNORE;
    if (error != MPI_SUCCESS && (error != MPI_ERR_IN_STATUS || !told)) return;
    for (int i = 0; i < done; ++i) {
      const int own_error = error == MPI_SUCCESS ? error : statuses[i].MPI_ERROR;
      if (own_error == MPI_ERR_PENDING) continue;
      Complete(indices == nullptr ? i : indices[i], own_error, told ? statuses + i : nullptr);
    }
  }

 private:
  Scratch<Request*> request_room_;
  Scratch<rankscope_call*> call_room_;
  Scratch<MPI_Status> status_room_;
  const MPI_Request* handles_;
  Request** requests_;
  rankscope_call** calls_;
  int count_;
  int open_ = 0;
  bool blocked_ = false;
};

/// Whether the call's results can be read.
bool Answered(int error) noexcept { return error == MPI_SUCCESS || error == MPI_ERR_IN_STATUS; }

template <typename Start>
int StartAll(int count, MPI_Request* handles, Start start) {
  Batch batch(count, handles);
  for (int i = 0; i < count; ++i) {
    Request* request = batch[i];
    if (request == nullptr || !request->persistent || request->call != nullptr) continue;
    request->call = rankscope_call_begin(request->comm->recorded, &request->start);
  }
  const int error = start();
  for (int i = 0; i < count; ++i) {
    Request* request = batch[i];
    if (request == nullptr) continue;
    if (error != MPI_SUCCESS) End(std::exchange(request->call, nullptr), error);
    // Open MPI hands out a new request where the last buffered send is still under way.
    if (request->handle != handles[i]) Move(*request, handles[i]);
  }
  return error;
}

}  // namespace

int rankscope_MPI_Start(MPI_Request* handle) {
  return StartAll(1, handle, [&] { return next.Start(handle); });
}

int rankscope_MPI_Startall(int count, MPI_Request* handles) {
  return StartAll(count, handles, [&] { return next.Startall(count, handles); });
}

int rankscope_MPI_Cancel(MPI_Request* handle) {
  const Batch batch(1, handle);
  if (batch[0] != nullptr) batch[0]->cancelling = batch[0]->call != nullptr;
  return next.Cancel(handle);
}

/// MPI never says when a freed request completes, so its row ends here. One that was being
/// cancelled is taken to be so.
int rankscope_MPI_Request_free(MPI_Request* handle) {
  Batch batch(1, handle);
  const int error = next.Request_free(handle);
  if (error == MPI_SUCCESS) batch.Complete(0, error, nullptr);
  return error;
}

int rankscope_MPI_Request_get_status(MPI_Request handle, int* flag, MPI_Status* given) {
  Batch batch(1, &handle);
  const StatusPlace status(given);
  batch.Set(RANKSCOPE_POLLED);
  const int error = next.Request_get_status(handle, flag, status.get());
  if (error == MPI_SUCCESS && *flag != 0) batch.Complete(0, error, status.get());
  return error;
}

int rankscope_MPI_Wait(MPI_Request* handle, MPI_Status* given) {
  Batch batch(1, handle);
  const StatusPlace status(given);
  batch.Set(RANKSCOPE_BLOCKED);
  const int error = next.Wait(handle, status.get());
  batch.Complete(0, error, status.get());
  return error;
}

int rankscope_MPI_Waitall(int count, MPI_Request* handles, MPI_Status* given) {
  Batch batch(count, handles);
  MPI_Status* statuses = batch.Statuses(given);
  batch.Set(RANKSCOPE_BLOCKED);
  const int error = next.Waitall(count, handles, statuses);
  batch.CompleteMany(error, count, nullptr, statuses);
  return error;
}

int rankscope_MPI_Waitany(int count, MPI_Request* handles, int* index, MPI_Status* given) {
  Batch batch(count, handles);
  const StatusPlace status(given);
  batch.Set(RANKSCOPE_BLOCKED_ON_ANY);
  const int error = next.Waitany(count, handles, index, status.get());
  if (error == MPI_SUCCESS) batch.Complete(*index, error, status.get());
  return error;
}

int rankscope_MPI_Waitsome(int count, MPI_Request* handles, int* done, int* indices,
                           MPI_Status* given) {
  Batch batch(count, handles);
  MPI_Status* statuses = batch.Statuses(given);
  batch.Set(RANKSCOPE_BLOCKED_ON_ANY);
  const int error = next.Waitsome(count, handles, done, indices, statuses);
  if (Answered(error)) batch.CompleteMany(error, *done, indices, statuses);
  return error;
}

int rankscope_MPI_Test(MPI_Request* handle, int* flag, MPI_Status* given) {
  Batch batch(1, handle);
  const StatusPlace status(given);
  batch.Set(RANKSCOPE_POLLED);
  const int error = next.Test(handle, flag, status.get());
  if (error == MPI_SUCCESS && *flag != 0) batch.Complete(0, error, status.get());
  return error;
}

int rankscope_MPI_Testany(int count, MPI_Request* handles, int* index, int* flag,
                          MPI_Status* given) {
  Batch batch(count, handles);
  const StatusPlace status(given);
  batch.Set(RANKSCOPE_POLLED);
  const int error = next.Testany(count, handles, index, flag, status.get());
  if (error == MPI_SUCCESS && *flag != 0) batch.Complete(*index, error, status.get());
  return error;
}

int rankscope_MPI_Testall(int count, MPI_Request* handles, int* flag, MPI_Status* given) {
  Batch batch(count, handles);
  MPI_Status* statuses = batch.Statuses(given);
  batch.Set(RANKSCOPE_POLLED);
  const int error = next.Testall(count, handles, flag, statuses);
  if (error != MPI_SUCCESS || *flag != 0) batch.CompleteMany(error, count, nullptr, statuses);
  return error;
}

int rankscope_MPI_Testsome(int count, MPI_Request* handles, int* done, int* indices,
                           MPI_Status* given) {
  Batch batch(count, handles);
  MPI_Status* statuses = batch.Statuses(given);
  batch.Set(RANKSCOPE_POLLED);
  const int error = next.Testsome(count, handles, done, indices, statuses);
  if (Answered(error)) batch.CompleteMany(error, *done, indices, statuses);
  return error;
}
