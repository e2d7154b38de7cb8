#pragma once

#include <sys/types.h>

#include <string>

#include "rankscope/sink.h"

namespace rankscope::internal {

/// A new `SOURCE.rankscope`, or else the next `SOURCE_000001.rankscope`, in the format of
/// docs/wire-format.md.
class MessageFile {
 public:
  /// Creates the folder if need be. Throws std::system_error.
  MessageFile(const std::string& folder, const std::string& source, int part = 0);
  ~MessageFile();
  MessageFile(const MessageFile&) = delete;
  MessageFile& operator=(const MessageFile&) = delete;

  /// Appends all of the message or none of it. Throws std::system_error.
  void Append(const Message& message);

  off_t size() const noexcept { return size_; }
  const std::string& path() const noexcept { return path_; }

 private:
  std::string path_;
  int file_ = -1;
  off_t size_ = 0;
};

}  // namespace rankscope::internal
