#include "record/attributes.h"

#include <cstring>

#include "base/json.h"

namespace rankscope::internal {
namespace {

struct Header {
  std::uint16_t key_size;
  std::uint16_t value_size;
  Attributes::Type type;
};

template <typename T>
T Load(std::string_view bytes) noexcept {
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  return value;
}

struct Attribute {
  explicit Attribute(std::string_view bytes) noexcept
      : header(Load<Header>(bytes)),
        key(bytes.substr(sizeof(Header), header.key_size)),
        value(bytes.substr(sizeof(Header) + header.key_size, header.value_size)) {}

  std::size_t size() const noexcept { return sizeof(Header) + key.size() + value.size(); }

  Json ToJson() const {
    switch (header.type) {
      case Attributes::Type::kBool:
        return Load<bool>(value);
      case Attributes::Type::kReal:
        return Load<double>(value);
      case Attributes::Type::kSigned:
        return Load<std::int64_t>(value);
      case Attributes::Type::kUnsigned:
        return Load<std::uint64_t>(value);
      default:
        return value;
    }
  }

  Header header;
  std::string_view key;
  std::string_view value;
};

}  // namespace

void Attributes::Set(std::string_view key, Type type, std::string_view value) noexcept {
  for (std::size_t place = 1; place < size_;) {
    const Attribute old(packed().substr(place));
    if (old.key == key) {
      size_ -= old.size();
      std::memmove(bytes_.data() + place, bytes_.data() + place + old.size(), size_ - place);
      break;
    }
    place += old.size();
  }
  if (size_ + sizeof(Header) + key.size() + value.size() > bytes_.size()) {
    bytes_[0] = 1;
    return;
  }
  const Header header{static_cast<std::uint16_t>(key.size()),
                      static_cast<std::uint16_t>(value.size()), type};
  std::memcpy(bytes_.data() + size_, &header, sizeof(header));
  size_ += sizeof(header);
  size_ += key.copy(bytes_.data() + size_, key.size());
  size_ += value.copy(bytes_.data() + size_, value.size());
}

std::string Attributes::ToJson(std::string_view packed) {
  Json object = Json::object();
  for (std::size_t place = 1; place < packed.size();) {
    const Attribute attribute(packed.substr(place));
    object[std::string(attribute.key)] = attribute.ToJson();
    place += attribute.size();
  }
  if (!packed.empty() && packed[0] != 0) object["_truncated"] = true;
  return Dump(object);
}

}  // namespace rankscope::internal
