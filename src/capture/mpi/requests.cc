#include "capture/mpi/requests.h"

#include <array>
#include <functional>
#include <new>
#include <utility>

namespace rankscope::mpi {
namespace {

constexpr int kBucketBits = 13;

std::array<Request*, 1 << kBucketBits> buckets;
Request* spare = nullptr;

Request*& Bucket(MPI_Request handle) noexcept {
  return buckets[std::hash<MPI_Request>()(handle) * 0x9E3779B97F4A7C15 >> (64 - kBucketBits)];
}

void Link(Request& request, MPI_Request handle) noexcept {
  request.handle = handle;
  request.chain = std::exchange(Bucket(handle), &request);
}

void Unlink(Request& request) noexcept {
  Request** place = &Bucket(request.handle);
  while (*place != &request) place = &(*place)->chain;
  *place = request.chain;
}

}  // namespace

void Move(Request& request, MPI_Request handle) noexcept {
  const TableLock lock;
  Unlink(request);
  Link(request, handle);
}

Request* Claim(MPI_Request handle) noexcept {
  for (Request* request = Bucket(handle); request != nullptr; request = request->chain) {
    if (request->handle != handle || request->claimed) continue;
    request->claimed = true;
    return request;
  }
  return nullptr;
}

void Remove(Request& request) noexcept {
  Unlink(request);
  request.cancelling = request.persistent = request.claimed = false;
  request.comm.reset();
  request.makes = MPI_COMM_NULL;
  request.chain = spare;
  spare = &request;
}

Request* Add(MPI_Request handle, rankscope_call* call, bool receives) noexcept {
  const TableLock lock;
  // MPI gives one handle to all that completed at once, such as small sends. Otherwise the earlier
  // request has ended unseen. Either way it is over.
  if (Request* earlier = Claim(handle)) {
    End(earlier->call, MPI_SUCCESS);
    Remove(*earlier);
  }
  Request* request = spare != nullptr ? spare : new (std::nothrow) Request;
  if (request == nullptr) return nullptr;
  spare = request->chain;
  request->call = call;
  request->receives = receives;
  Link(*request, handle);
  return request;
}

Request* Follow(rankscope_call* call, int error, const MPI_Request* handle,
                bool receives) noexcept {
  if (call == nullptr) return nullptr;
  Request* request = error == MPI_SUCCESS ? Add(*handle, call, receives) : nullptr;
  if (request == nullptr) End(call, error);
  return request;
}

}  // namespace rankscope::mpi
