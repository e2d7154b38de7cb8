// old_program FOLDER: uses all of the frozen interface that crosses into librankscope. It checks
// what comes back, and records as the environment says. FOLDER gets a FileSink's messages.

#include <rankscope/file_sink.h>
#include <rankscope/memory_sink.h>
#include <rankscope/rankscope.h>
#include <rankscope/zmq_sink.h>

#include <sstream>
#include <stdexcept>

#include "check.h"

namespace {

using namespace rankscope;

constexpr std::chrono::seconds kPatience{30};

bool Holds(const std::string& text, const char* part) {
  return text.find(part) != std::string::npos;
}

void Ids() {
  const OpId random = OpId::Random();
  OpId::TextBuffer buffer;
  CHECK(OpId::Parse(random.Format(buffer)) == random);
  CHECK(OpId::FromUuid({0xab}).ToString() == "ab000000-0000-0000-0000-000000000000");
  CHECK(Name("text").text() == "text");
  CHECK(ToString(Status::kUnfinished) == "unfinished");
  CHECK(ToString(CollectiveKind::kGroup) == "group");
  CHECK(ToString(PassKind::kAnalysis) == "analysis");
}

void Operations() {
  FENCED(first, Operation("reshard", OpId(7)));
  FENCED(operation, Operation(std::move(*first)));
  operation->SetBytes(64);
  operation->SetAttribute("text", "a");
  operation->SetAttribute("bool", true);
  operation->SetAttribute("real", 0.5);
  operation->SetAttribute("signed", -1);
  operation->SetAttribute("unsigned", 2U);
  *first = std::move(*operation);
  first->Finish(Status::kAborted);
}

void Scopes() {
  RANKSCOPE_SCOPE("outer");
  FENCED(inner, ScopedTimer(Name("inner")));
  inner->Fail();
}

void Calls() {
  FENCED(made, Communicator("dp", 11, 1, 2, {4, 3}));
  FENCED(comm, Communicator(std::move(*made)));
  CHECK(comm->rank() == 1 && comm->size() == 2);
  { FENCED(timer, CollectiveTimer(*comm, CollectiveKind::kAllReduce, 8, std::nullopt, "int8")); }
  {
    FENCED(timer, CollectiveTimer(*comm, CollectiveKind::kSend, 16, 0));
    timer->Fail();
  }
  *made = std::move(*comm);
  FENCED(timer, CollectiveTimer(*made, CollectiveKind::kBarrier, 0));
  made->MarkAborted();
}

void Counters() {
  FENCED(counter, Counter("hits"));
  FENCED(gauge, Gauge("depth"));
  FENCED(waits, WaitCounter("queue"));
  counter->Add(3);
  gauge->Set(1.5);
  {
    FENCED(wait, waits->Measure());
    wait->Fail();
  }
  FENCED(snapshot, TakeSnapshot());
  CHECK(snapshot->counter("hits").value == 3U && snapshot->gauge("depth").value == 1.5);
  CHECK(snapshot->wait("queue").value->errors == 1 && !snapshot->counter("none").available());
  CHECK(snapshot->rows.value->dropped == 0 && snapshot->footprint.rings >= 1);
  CHECK(!snapshot->footprint.ToString().empty());
}

void Planners() {
  PassManager<int> passes;
  passes.Add("double", [](int& ir, PassTimer& timer) {
    FENCED(part, timer.Pass("part"));
    ir *= 2;
    return ir != 0;
  });
  passes.SetIrSize([](int ir) { return ir; }).SetIrHash([](int) { return 0xbeefU; });
  struct Plan {
    explicit Plan(int ir) : size(ir) {}
    int size;
  };
  Planner<int, int, Plan> planner([](int spec) { return spec; }, passes,
                                  [](int ir) { return Plan(ir); });
  planner.SetInstructionCounts([](const Plan& plan) { return std::vector{plan.size, 1}; });
  planner.SetPlanHash([](const Plan&) { return 0xabcU; });

  const CompileMetrics metrics = planner.Compile(3).metrics;
  CHECK(metrics.name == "plan" && metrics.op == OpId(7) && metrics.plan_hash == 0xabcU);
  CHECK(metrics.participants.size() == 2 && metrics.participants[1].id == 1);
  CHECK(metrics.participants[0].instructions == 6 && metrics.instructions == 7);
  CHECK(metrics.passes.size() == 4 && metrics.passes[2].path == "double/part");
  CHECK(metrics.passes[1].ir_after == 6 && metrics.passes[1].ir_hash == 0xbeefU);
  std::ostringstream table;
  table << metrics;
  CHECK(table.str() == metrics.ToTable() && Holds(metrics.ToFlatTable(), "part"));
  CHECK(Holds(metrics.ToJson(), "\"instructions\":7") &&
        Holds(ToJson(metrics.passes), "double/part"));
  CHECK(Holds(ToTable(metrics.passes), "emit"));

  planner.SetName("refused");
  try {
    planner.Compile(0);
    CHECK(false);
  } catch (const std::runtime_error& error) {
    CHECK(Holds(error.what(), "failed in the pass double"));
  }
}

void OwnPassManager() {
  FENCED(compile, CompileTimer("own"));
  const PassRun run = compile->BeginPass("hooked", PassKind::kAnalysis, 1);
  compile->EndPass(run, Status::kAborted);
  compile->RecordIr(run, {5, 4, {}});
  compile->Fail();
  FENCED(metrics, compile->Finish());
  CHECK(metrics->status == Status::kFailed && metrics->passes.at(0).ir_before == 5);
}

/// The library calls into this through the old table of virtual functions.
struct CountingSink : MetricsSink {
  void Open(const std::string& name) override { source = name; }
  bool Write(const Message& message) override {
    if (message.type == Message::Type::kBatch) rows += message.rows;
    return !message.header.empty();
  }
  SinkState Poll() override { return MetricsSink::Poll(); }
  void Close(std::chrono::milliseconds) override { closed = true; }

  std::string source;
  std::uint64_t rows = 0;
  bool closed = false;
};

/// Records one scope into `sink`, and gives the source's name.
std::string RecordInto(std::shared_ptr<MetricsSink> sink, const char* scope) {
  Config config;
  config.sink = std::move(sink);
  config.role = "sinks";
  config.exit_timeout = kPatience;
  FENCED(recorder, Recorder(config));
  std::string source = recorder->source();
  { const ScopedTimer timer{Name(scope)}; }
  FENCED(totals, recorder->Stop());
  CHECK(totals->delivered == 1 && totals->dropped == 0);
  return source;
}

void Sinks(const char* folder) {
  const auto counting = std::make_shared<CountingSink>();
  const std::string source = RecordInto(counting, "counted");
  CHECK(counting->source == source && counting->rows == 1 && counting->closed);

  const auto memory = std::make_shared<MemorySink>();
  RecordInto(memory, "memory");
  const MemorySink::Row row = memory->Rows("spans").at(0);
  CHECK(row.Text("name") == "memory" && row.Int("depth") == 0 && !row.Real("step"));
  CHECK(memory->Notes().count("no such note") == 0);

  RecordInto(std::make_shared<FileSink>(folder), "file");
  const Config config = Config::FromEnv();
  RecordInto(std::make_shared<ZmqSink>(config.endpoint, config.key), "zmq");
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc == 2);
  Ids();
  Sinks(argv[1]);
  try {
    const Communicator impossible("none", 1, 5, 2);
    CHECK(false);
  } catch (const ConfigError& error) {
    CHECK(Holds(error.what(), "rank is 5"));
  }

  FENCED(config, Config::FromEnv());
  CHECK(config->exit_timeout == kPatience && config->role == "worker" && !config->nvtx);
  FENCED(recorder, Recorder(*config));
  recorder->SetEnabled(false);
  CHECK(recorder->active() && !recorder->enabled());
  { RANKSCOPE_SCOPE("switched off"); }
  recorder->SetEnabled(true);

  FENCED(tags, ContextScope({OpId(7), 5, "route", 3}));
  FENCED(context, CurrentContext());
  CHECK(context->step == 5 && context->origin == Name("route") && context->rank == 3);
  Operations();
  Scopes();
  Calls();
  Counters();
  Planners();
  OwnPassManager();
  CHECK(recorder->Flush(kPatience));
}
