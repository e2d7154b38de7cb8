#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "program.h"

namespace reshard {

/// One end of the socket between the coordinator and an agent. Both run the same binary, so plain
/// structures travel as their bytes.
class Channel {
 public:
  /// The other end has gone.
  struct Closed : std::runtime_error {
    Closed() : std::runtime_error("the other process has gone") {}
  };

  explicit Channel(int fd) : fd_(fd) {}
  ~Channel();
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  int fd() const { return fd_; }

  /// Takes plain structures, strings, steps, and vectors of these.
  template <typename T>
  void Send(const T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      Write(&value, sizeof value);
    } else if constexpr (std::is_same_v<T, Step>) {
      ForEachList(value, [this](const auto& list) { this->Send(list); });
    } else {
      Send(value.size());
      if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
        Write(value.data(), value.size() * sizeof value[0]);
      } else {
        for (const auto& item : value) Send(item);
      }
    }
  }

  template <typename T>
  T Receive() {
    T value{};
    if constexpr (std::is_trivially_copyable_v<T>) {
      Read(&value, sizeof value);
    } else if constexpr (std::is_same_v<T, Step>) {
      ForEachList(value,
                  [this](auto& list) { list = this->Receive<std::decay_t<decltype(list)>>(); });
    } else {
      value.resize(Receive<std::size_t>());
      if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
        Read(value.data(), value.size() * sizeof value[0]);
      } else {
        for (auto& item : value) item = Receive<typename T::value_type>();
      }
    }
    return value;
  }

 private:
  template <typename AnyStep, typename Visit>
  static void ForEachList(AnyStep& step, Visit visit) {
    visit(step.packs);
    visit(step.sends);
    visit(step.receives);
    visit(step.unpacks);
  }

  void Write(const void* data, std::size_t size) const;
  void Read(void* data, std::size_t size) const;

  int fd_;
};

}  // namespace reshard
