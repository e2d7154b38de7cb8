#include "monitor/file.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "monitor/text.h"

namespace rankscope::monitor {

bool WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return true;
}

Attribute::Attribute(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  char buffer[512];
  const ssize_t size = file ? read(file.get(), buffer, sizeof buffer) : -1;
  if (size < 0) {
    error = errno;
  } else {
    text = Trim({buffer, static_cast<std::size_t>(size)});
  }
}

std::optional<std::int64_t> Attribute::Count() const {
  const auto value = ParseInteger<std::int64_t>(text);
  return value && *value >= 0 ? value : std::nullopt;
}

std::string Attribute::Problem() const {
  if (error == ENOENT) return "no such file";
  return error != 0 ? ErrorText(error) : "holds \"" + text.substr(0, 64) + '"';
}

std::vector<std::string> ListFolder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::sort(names.begin(), names.end(), [](const std::string& a, const std::string& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return names;
}

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string LinkTarget(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::read_symlink(path, ignored);
}

}  // namespace rankscope::monitor
