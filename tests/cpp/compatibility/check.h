#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

inline void Check(bool holds, const char* text, int line) {
  if (holds) return;
  std::fprintf(stderr, "line %d: %s\n", line, text);
  std::exit(1);
}

#define CHECK(...) Check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)

/// Holds a T, and fails if the library writes past the size that the old headers give it.
template <typename T>
class Fenced {
 public:
  /// `make()` returns the T.
  template <typename Make>
  explicit Fenced(const Make& make) {
    std::memset(bytes_, kFill, sizeof(bytes_));
    value_ = ::new (static_cast<void*>(bytes_)) T(make());
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() {
    value_->~T();
    for (std::size_t i = sizeof(T); i < sizeof(bytes_); ++i) {
      Check(bytes_[i] == kFill, __PRETTY_FUNCTION__, __LINE__);
    }
  }

  T& operator*() const { return *value_; }
  T* operator->() const { return value_; }

 private:
  static constexpr unsigned char kFill = 0xa5;

  alignas(T) unsigned char bytes_[sizeof(T) + 64];
  T* value_;
};

template <typename Make>
Fenced(const Make& make) -> Fenced<decltype(make())>;

#define FENCED(name, ...) const Fenced name([&] { return __VA_ARGS__; })
