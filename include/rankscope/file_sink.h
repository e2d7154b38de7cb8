#pragma once

#include <memory>
#include <string>

#include "rankscope/export.h"
#include "rankscope/sink.h"

namespace rankscope {

namespace internal {
class MessageFile;
}

/// Appends the messages to `SOURCE.rankscope` in a folder, for `rankscope import` to read.
/// After 256 MiB it goes on in `SOURCE_000001.rankscope`, and so on.
class RANKSCOPE_API FileSink : public MetricsSink {
 public:
  /// The folder is created when a Recorder opens the sink.
  explicit FileSink(std::string folder);
  ~FileSink() override;

  void Open(const std::string& source) override;
  bool Write(const Message& message) override;
  void Close(std::chrono::milliseconds timeout) override;

 private:
  std::string folder_;
  std::string source_;
  int parts_ = 0;
  std::unique_ptr<internal::MessageFile> file_;
};

}  // namespace rankscope
