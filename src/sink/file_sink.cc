#include "rankscope/file_sink.h"

#include <filesystem>
#include <system_error>

#include "rankscope/config.h"
#include "wire/message_file.h"

namespace rankscope {

FileSink::FileSink(std::string folder) : folder_(std::move(folder)) {}

FileSink::~FileSink() = default;

void FileSink::Open(const std::string& source) {
  try {
    folder_ = std::filesystem::absolute(folder_).string();  // The host may change its directory.
    file_ = std::make_unique<internal::MessageFile>(folder_, source);
    source_ = source;
    parts_ = 1;
  } catch (const std::system_error& error) {
    throw ConfigError("endpoint \"file://" + folder_ + "\": " + error.what());
  }
}

bool FileSink::Write(const Message& message) {
  if (file_ == nullptr) return false;
  // A file must begin with a heartbeat, and stay far below what `rankscope import` accepts.
  if (message.type == Message::Type::kHeartbeat && file_->size() >= off_t{256} << 20) {
    file_ = std::make_unique<internal::MessageFile>(folder_, source_, parts_);
    ++parts_;
  }
  file_->Append(message);
  return true;
}

void FileSink::Close(std::chrono::milliseconds) { file_.reset(); }

}  // namespace rankscope
