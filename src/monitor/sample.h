#pragma once

#include <cmath>
#include <cstdint>
#include <forward_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "wire/rows.h"

namespace rankscope::monitor {

using internal::GpuRow;
using internal::NicRow;
using internal::Text;

inline bool IsNull(double cell) { return std::isnan(cell); }
inline bool IsNull(std::int32_t cell) { return cell == internal::kNull<std::int32_t>; }
inline bool IsNull(std::int64_t cell) { return cell == internal::kNull<std::int64_t>; }
inline bool IsNull(const Text& cell) { return cell.size == 0; }

/// Whether the row holds more than who and when.
bool HasReading(GpuRow row);

/// Why some reading is missing or doubtful. Keep changing figures out of `reason`: each distinct
/// text is a new warning.
struct Note {
  enum class Kind : std::uint8_t {
    kProblem,      ///< Something is wrong; worth a line on stderr.
    kUnsupported,  ///< This hardware has no such reading.
    kAbsent,       ///< The node has no GPU of this vendor.
  };

  Kind kind;
  std::string reason;
};

/// What one source gave at one tick.
class Sample {
 public:
  Sample() = default;
  Sample(Sample&&) = default;  // Not copyable: the rows point into `strings_`.

  /// A printable copy of `text` that lives as long as this sample.
  Text Keep(std::string_view text);

  void AddNote(std::string_view subject, Note::Kind kind, std::string_view reason);

  /// Says why one column of `subject` is empty. Several are listed in one note.
  void AddUnsupported(std::string_view subject, std::string_view column, std::string_view why);

  /// Adds the row unless it holds no reading at all, and says whether it did.
  bool AddGpu(const GpuRow& row);

  std::vector<GpuRow> gpus;
  std::vector<NicRow> nics;
  std::map<std::string, Note> notes;  ///< By subject: all that holds at this tick.

 private:
  std::forward_list<std::string> strings_;
};

/// Gives readings. Each source has a thread to itself, so it may block or throw.
class Source {
 public:
  virtual ~Source() = default;
  virtual void Read(Sample& sample) = 0;

  /// From any thread: asks a Read that is under way to give up.
  virtual void Cancel() {}
};

/// Takes readings. Calls come from several threads, one at a time.
class Output {
 public:
  virtual ~Output() = default;
  virtual void Write(const Sample& sample) = 0;

  /// Called once, last.
  virtual void Close() {}
};

}  // namespace rankscope::monitor
