#include "rankscope/file_sink.h"

#include <system_error>

#include "core/message_file.h"
#include "rankscope/config.h"

namespace rankscope {

FileSink::FileSink(std::string folder) : folder_(std::move(folder)) {}

FileSink::~FileSink() = default;

void FileSink::Open(const std::string& source) {
  try {
    file_ = std::make_unique<internal::MessageFile>(folder_, source);
  } catch (const std::system_error& error) {
    throw ConfigError("endpoint \"file://" + folder_ + "\": " + error.what());
  }
}

bool FileSink::Write(const Message& message) {
  if (file_ == nullptr) return false;
  file_->Append(message);
  return true;
}

void FileSink::Close(std::chrono::milliseconds) { file_.reset(); }

}  // namespace rankscope
