#include "rankscope/memory_sink.h"

#include <cmath>
#include <cstring>
#include <mutex>
#include <sstream>
#include <stdexcept>

#include "base/json.h"
#include "wire/rows.h"

namespace rankscope {
namespace {

using internal::Json;
using Value = MemorySink::Row::Value;

template <typename T>
std::optional<T> Cell(const MemorySink::Row& row, const std::string& column) {
  const auto found = row.values.find(column);
  if (found == row.values.end()) throw std::out_of_range("no column \"" + column + "\"");
  if (std::holds_alternative<std::monostate>(found->second)) return std::nullopt;
  if (const T* value = std::get_if<T>(&found->second)) return *value;
  throw std::out_of_range("the column \"" + column + "\" has another type");
}

template <typename T>
T Take(std::string_view& payload) {
  if (payload.size() < sizeof(T)) throw std::out_of_range("the payload is shorter than its rows");
  T value;
  std::memcpy(&value, payload.data(), sizeof(T));
  payload.remove_prefix(sizeof(T));
  return value;
}

template <typename T>
Value TakeInt(std::string_view& payload) {
  const T value = Take<T>(payload);
  return value == internal::kNull<T> ? Value() : Value(std::int64_t{value});
}

Value TakeValue(std::string_view type, const Json& strings, std::string_view& payload) {
  if (type == "s16") {
    const std::size_t index = Take<std::uint16_t>(payload);
    return index == 0 ? Value() : Value(strings.at(index - 1).get<std::string>());
  }
  if (type == "f64") {
    const auto value = Take<double>(payload);
    return std::isnan(value) ? Value() : Value(value);
  }
  if (type == "i16") return TakeInt<std::int16_t>(payload);
  return type == "i32" ? TakeInt<std::int32_t>(payload) : TakeInt<std::int64_t>(payload);
}

std::vector<std::pair<std::string, std::string>> Fields(const std::string& list) {
  std::vector<std::pair<std::string, std::string>> fields;
  std::istringstream stream(list);
  for (std::string name, type; getline(stream, name, ':') && getline(stream, type, ',');) {
    fields.emplace_back(name, type);
  }
  return fields;
}

}  // namespace

std::optional<std::int64_t> MemorySink::Row::Int(const std::string& column) const {
  return Cell<std::int64_t>(*this, column);
}

std::optional<double> MemorySink::Row::Real(const std::string& column) const {
  return Cell<double>(*this, column);
}

std::optional<std::string> MemorySink::Row::Text(const std::string& column) const {
  return Cell<std::string>(*this, column);
}

// Messages are kept packed and decoded when asked for, so the sink keeps up with any test.
struct MemorySink::Impl {
  std::mutex mutex;
  std::vector<std::shared_ptr<const Message>> batches;
  std::shared_ptr<const Message> state;
};

MemorySink::MemorySink() : impl_(std::make_unique<Impl>()) {}

MemorySink::~MemorySink() = default;

bool MemorySink::Write(const Message& message) {
  auto copy = std::make_shared<const Message>(message);
  const std::lock_guard lock(impl_->mutex);
  if (message.type == Message::Type::kBatch) {
    impl_->batches.push_back(std::move(copy));
  } else {
    impl_->state = std::move(copy);
  }
  return true;
}

std::vector<MemorySink::Row> MemorySink::Rows(const std::string& table) const {
  std::unique_lock lock(impl_->mutex);
  auto messages = impl_->batches;
  if (impl_->state) messages.push_back(impl_->state);
  lock.unlock();

  std::vector<Row> rows;
  for (const auto& message : messages) {
    const Json header = Json::parse(message->header);
    const Json& strings = header.at("strings");
    std::string_view payload = message->payload;
    for (const Json& entry : header.at("tables")) {
      const bool wanted = entry.at("name") == table;
      const auto fields = Fields(entry.at("fields").get<std::string>());
      for (auto left = entry.at("rows").get<std::size_t>(); left > 0; --left) {
        if (wanted) rows.emplace_back();
        for (const auto& [name, type] : fields) {
          Value value = TakeValue(type, strings, payload);
          if (wanted) rows.back().values.emplace(name, std::move(value));
        }
      }
    }
  }
  return rows;
}

std::map<std::string, std::string> MemorySink::Notes() const {
  const std::lock_guard lock(impl_->mutex);
  if (!impl_->state) return {};
  return Json::parse(impl_->state->header).at("notes").get<std::map<std::string, std::string>>();
}

}  // namespace rankscope
