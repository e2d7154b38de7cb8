#include <nlohmann/json.hpp>

#include "compile/hash_text.h"
#include "rankscope/compile_metrics.h"

namespace rankscope {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json TextOrNull(std::string_view text) { return text.empty() ? Json() : Json(text); }

Json Passes(const std::vector<PassTiming>& passes) {
  Json list = Json::array();
  for (const PassTiming& pass : passes) {
    Json& item = list.emplace_back();
    item["name"] = pass.name;
    item["path"] = pass.path;
    item["position"] = pass.position;
    item["parent"] = OrNull(pass.parent);
    item["depth"] = pass.depth;
    item["kind"] = ToString(pass.kind);
    item["status"] = ToString(pass.status);
    item["runs"] = pass.runs;
    item["start_ns"] = pass.start_ns;
    item["duration_ns"] = pass.duration_ns;
    item["self_ns"] = pass.self_ns;
    item["summed_ns"] = pass.summed_ns;
    item["max_ns"] = pass.max_ns;
    item["ir_before"] = OrNull(pass.ir_before);
    item["ir_after"] = OrNull(pass.ir_after);
    item["ir_hash"] = TextOrNull(internal::HashText(pass.ir_hash).view());
  }
  return list;
}

std::string Dump(Json object, const std::vector<PassTiming>& passes) {
  object["version"] = kVersion;
  object["passes"] = Passes(passes);
  return object.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace

std::string CompileMetrics::ToJson() const {
  Json object;
  object["name"] = name;
  object["op"] = TextOrNull(op.ToString());
  object["compile"] = compile;
  object["status"] = ToString(status);
  object["start_ns"] = start_ns;
  object["duration_ns"] = duration_ns;
  object["unaccounted_ns"] = unaccounted_ns;
  object["dropped_runs"] = dropped_runs;
  object["instructions"] = OrNull(instructions);
  object["plan_hash"] = TextOrNull(internal::HashText(plan_hash).view());
  Json& members = object["participants"];
  for (const Participant& participant : participants) {
    Json& item = members.emplace_back();
    item["participant"] = participant.id;
    item["instructions"] = participant.instructions;
  }
  return Dump(std::move(object), passes);
}

std::string ToJson(const std::vector<PassTiming>& passes) { return Dump(Json::object(), passes); }

}  // namespace rankscope
