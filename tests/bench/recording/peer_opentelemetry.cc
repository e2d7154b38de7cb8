// peer_opentelemetry BURSTS: an empty span through the SDK's batch processor. The exporter only
// counts, so the peer pays for no serialising and no socket.

#include <opentelemetry/sdk/trace/batch_span_processor_factory.h>
#include <opentelemetry/sdk/trace/batch_span_processor_options.h>
#include <opentelemetry/sdk/trace/exporter.h>
#include <opentelemetry/sdk/trace/span_data.h>
#include <opentelemetry/sdk/trace/tracer_provider_factory.h>

#include <atomic>
#include <string>

#include "bench/recording/bursts.h"

namespace {

namespace sdk = opentelemetry::sdk::trace;
using opentelemetry::sdk::common::ExportResult;
using Recordables = opentelemetry::nostd::span<std::unique_ptr<sdk::Recordable>>;

std::atomic<std::size_t> exported{0};

struct CountingExporter : sdk::SpanExporter {
  std::unique_ptr<sdk::Recordable> MakeRecordable() noexcept override {
    return std::make_unique<sdk::SpanData>();
  }
  ExportResult Export(const Recordables& spans) noexcept override {
    exported += spans.size();
    return ExportResult::kSuccess;
  }
  bool ForceFlush(std::chrono::microseconds) noexcept override { return true; }
  bool Shutdown(std::chrono::microseconds) noexcept override { return true; }
};

}  // namespace

int main(int, char** argv) {
  const int bursts = std::stoi(argv[1]);
  sdk::BatchSpanProcessorOptions options;
  options.max_queue_size = 32'768;  // As many scopes as our ring holds.
  const auto provider = sdk::TracerProviderFactory::Create(
      sdk::BatchSpanProcessorFactory::Create(std::make_unique<CountingExporter>(), options));
  const auto tracer = provider->GetTracer("bench");
  bench::Print(bench::Bursts(bursts, [&] { tracer->StartSpan("scope")->End(); }));
  provider->Shutdown();
  bench::Print("recorded", bursts * bench::kBurst);
  bench::Print("delivered", exported.load());
}
