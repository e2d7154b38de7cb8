#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rankscope/export.h"
#include "rankscope/op_id.h"
#include "rankscope/status.h"

namespace rankscope {

enum class PassKind : std::uint8_t { kPass, kStage, kPipeline, kAnalysis };

/// The word in the `kind` column.
RANKSCOPE_API std::string_view ToString(PassKind kind) noexcept;

/// One place in a pipeline, summed over all its runs: one row of passes.csv.
struct PassTiming {
  std::string name;
  std::string path;                   ///< The names from the top down, joined by "/".
  std::size_t position = 0;           ///< Its index in the compile's list.
  std::optional<std::size_t> parent;  ///< The position of the place around it.
  int depth = 0;
  PassKind kind = PassKind::kPass;
  Status status = Status::kOk;  ///< That of its first run that did not end well.

  std::int64_t runs = 0;
  std::int64_t start_ns = 0;     ///< Unix time of the first run.
  std::int64_t duration_ns = 0;  ///< Wall time in which at least one run was open.
  std::int64_t self_ns = 0;      ///< The part of that in which nothing inside it was running.
  std::int64_t summed_ns = 0;    ///< All runs added up, over all threads. Not CPU time.
  std::int64_t max_ns = 0;       ///< The longest run.

  std::optional<std::int64_t> ir_before;
  std::optional<std::int64_t> ir_after;
  std::optional<std::uint64_t> ir_hash;  ///< Of the IR after the pass.
};

/// One of those who will execute a plan, usually a rank.
struct Participant {
  std::int64_t id = 0;
  std::int64_t instructions = 0;
};

struct RANKSCOPE_API CompileMetrics {
  /// The tree in pipeline order, closed by the unaccounted time and the total.
  std::string ToTable() const;

  /// One line for each name, by falling self time.
  std::string ToFlatTable() const;

  /// One object on one line, with a "version". What is unknown is null.
  std::string ToJson() const;

  std::string name;
  OpId op;
  std::int64_t compile = 0;  ///< Counts this process's compiles from 1.
  Status status = Status::kOk;
  std::int64_t start_ns = 0;
  std::int64_t duration_ns = 0;
  std::int64_t unaccounted_ns = 0;  ///< The part of the duration that lies outside every pass.

  /// The tree in pre-order.
  std::vector<PassTiming> passes;

  /// Runs past the limits on depth and places. Their time is their parent's self time.
  std::int64_t dropped_runs = 0;

  std::vector<Participant> participants;     ///< By rising id.
  std::optional<std::int64_t> instructions;  ///< Of all participants, if they were given.
  std::optional<std::uint64_t> plan_hash;
};

/// Writes ToTable().
RANKSCOPE_API std::ostream& operator<<(std::ostream& out, const CompileMetrics& metrics);

/// The same views of what PassManager::RunTimed returns. The total is that of the passes.
RANKSCOPE_API std::string ToTable(const std::vector<PassTiming>& passes);
RANKSCOPE_API std::string ToJson(const std::vector<PassTiming>& passes);

}  // namespace rankscope
