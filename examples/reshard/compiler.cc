#include "compiler.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <utility>
#include <vector>

#include "faults.h"
#include "passes.h"

namespace reshard {
namespace {

struct NamedPass {
  const char* name;
  void (*run)(Ir&);
};

constexpr std::array<NamedPass, 4> kPasses = {
    {{"route", Route}, {"pack", Pack}, {"chunk", Chunk}, {"schedule", Schedule}}};

/// FNV-1a, a word at a time.
struct Hasher {
  void Add(std::initializer_list<std::uint64_t> words) {
    for (const std::uint64_t word : words) value = (value ^ word) * 0x100000001b3;
  }

  std::uint64_t value = 0xcbf29ce484222325;
};

std::uint64_t HashIr(const Ir& ir) {
  Hasher hash;
  for (const Transfer& transfer : ir.transfers) {
    hash.Add({transfer.pieces.size(), static_cast<std::uint64_t>(transfer.step)});
    for (const int rank : transfer.path) hash.Add({static_cast<std::uint64_t>(rank)});
    for (const auto& [tensor, box] : transfer.pieces) {
      hash.Add({tensor, box.row, box.column, box.height, box.width});
    }
  }
  return hash.value;
}

std::uint64_t HashPlan(const Plan& plan) {
  Hasher hash;
  for (const Program& program : plan.programs) {
    for (const Step& step : program) {
      hash.Add({step.packs.size(), step.sends.size()});
      for (const Copy& copy : step.packs) hash.Add({copy.from, copy.to, copy.width, copy.height});
      for (const Message& send : step.sends) hash.Add({send.offset, send.bytes});
    }
  }
  return hash.value;
}

std::vector<std::size_t> CountInstructions(const Plan& plan) {
  std::vector<std::size_t> counts;
  for (const Program& program : plan.programs) {
    std::size_t& count = counts.emplace_back();
    for (const Step& step : program) {
      count += step.packs.size() + step.sends.size() + step.receives.size() + step.unpacks.size();
      ++count;  // The collective.
    }
  }
  return counts;
}

}  // namespace

bool IsPassName(const std::string& name) {
  return std::any_of(kPasses.begin(), kPasses.end(),
                     [&](const NamedPass& pass) { return name == pass.name; });
}

rankscope::CompileResult<Plan> Compile(const Job& job,
                                       const std::optional<std::string>& hang_pass) {
  rankscope::PassManager<Ir> passes;
  for (const NamedPass& pass : kPasses) {
    passes.Add(pass.name, [&pass, &hang_pass](Ir& ir) {
      if (hang_pass == pass.name) Hang();
      pass.run(ir);
    });
  }
  passes.SetIrSize([](const Ir& ir) { return static_cast<std::int64_t>(ir.transfers.size()); });
  passes.SetIrHash(HashIr);

  rankscope::Planner<Job, Ir, Plan> planner(Lower, std::move(passes), Emit);
  planner.SetName("reshard").SetInstructionCounts(CountInstructions).SetPlanHash(HashPlan);
  return planner.Compile(job);
}

}  // namespace reshard
