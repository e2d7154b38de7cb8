#include "wire/message_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "base/format.h"

namespace rankscope::internal {
namespace {

constexpr std::string_view kMagic = "rankscope/1\n";

// CRC-32, eight bytes at a time. The host process gets no dependency on zlib for it.
constexpr auto kCrcTables = [] {
  std::array<std::array<std::uint32_t, 256>, 8> tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc % 2 == 1 ? 0xEDB88320 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

std::uint32_t Crc32(std::uint32_t crc, std::string_view bytes) noexcept {
  crc = ~crc;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof(word));
    word ^= crc;
    crc = 0;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < 8; ++i) crc ^= kCrcTables[7 - i][word >> 8 * i & 255];
  }
  for (const char byte : bytes) {
    crc = crc >> 8 ^ kCrcTables[0][(crc ^ static_cast<unsigned char>(byte)) & 255];
  }
  return ~crc;
}

}  // namespace

MessageFile::MessageFile(const std::string& folder, const std::string& source, int part) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw std::system_error(error, "cannot create the folder " + folder);
  for (; file_ < 0; ++part) {
    path_ = Format("{}/{}{}.rankscope", folder, source, part == 0 ? "" : Format("_{:06}", part));
    file_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file_ < 0 && errno != EEXIST) {
      throw std::system_error(errno, std::generic_category(), "cannot create " + path_);
    }
  }
}

MessageFile::~MessageFile() { close(file_); }

void MessageFile::Append(const Message& message) {
  const std::array<std::uint32_t, 3> frame = {static_cast<std::uint32_t>(message.header.size()),
                                              static_cast<std::uint32_t>(message.payload.size()),
                                              Crc32(Crc32(0, message.header), message.payload)};
  std::string front(size_ == 0 ? kMagic : "");
  front.append(reinterpret_cast<const char*>(frame.data()), sizeof(frame)).append(message.header);

  off_t end = size_;
  for (std::string_view part : {std::string_view(front), std::string_view(message.payload)}) {
    while (!part.empty()) {
      const ssize_t written = pwrite(file_, part.data(), part.size(), end);
      if (written < 0 && errno == EINTR) continue;
      if (written <= 0) {
        const int cause = written < 0 ? errno : ENOSPC;
        // If this fails too, the next attempt writes over the remains.
        [[maybe_unused]] const int result = ftruncate(file_, size_);
        throw std::system_error(cause, std::generic_category(), "cannot write " + path_);
      }
      part.remove_prefix(static_cast<std::size_t>(written));
      end += written;
    }
  }
  size_ = end;
}

}  // namespace rankscope::internal
