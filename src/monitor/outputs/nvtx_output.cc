#include "monitor/outputs/nvtx_output.h"

#include <nvtx3/nvToolsExtCounters.h>

#include <algorithm>
#include <map>

#include "base/format.h"
#include "monitor/ports.h"

namespace rankscope::monitor {
namespace {

using internal::Format;

constexpr double kMebibyte = 1 << 20;

class NvtxOutput : public Output {
 public:
  void Write(const Sample& sample) override {
    for (const GpuRow& row : sample.gpus) {
      if (!IsNull(row.partition)) continue;
      const std::string name = Format("{} {}", row.vendor.view(), row.index);
      Set(name + " power (W)", row.power_w);
      Set(name + " util (%)", row.util_pct);
    }
    for (const NicRow& row : sample.nics) {
      SetRates(std::string(row.interface.view()), {row.rx_bytes_per_s, row.tx_bytes_per_s});
    }
    if (!sample.nics.empty()) SetTotal(sample.nics);
  }

 private:
  struct Rates {
    double rx = 0;
    double tx = 0;
  };

  /// The sums over the latest sample of interfaces, or of RDMA ports: they are read separately.
  struct Subtotal {
    Rates rates;
    bool physical = false;
    int ticks_left = 0;  ///< Of the other source, before these sums are too old to use.
  };

  /// The total of the physical ports. In a container, or with only `lo` chosen, there is none,
  /// and then all count.
  void SetTotal(const std::vector<NicRow>& rows) {
    const auto is_physical = [](const NicRow& row) { return IsPhysical(row.kind.view()); };
    Subtotal own{{}, std::any_of(rows.begin(), rows.end(), is_physical), /*ticks_left=*/3};
    for (const NicRow& row : rows) {
      if (own.physical && !is_physical(row)) continue;
      own.rates.rx += row.rx_bytes_per_s;  // One gap makes a gap of the sum.
      own.rates.tx += row.tx_bytes_per_s;
    }
    const bool rdma = rows.front().kind.view() == "rdma";
    (rdma ? rdma_ : interfaces_) = own;
    if (Subtotal& other = rdma ? interfaces_ : rdma_; other.physical && other.ticks_left > 0) {
      --other.ticks_left;
      if (!own.physical) return;
      own.rates.rx += other.rates.rx;
      own.rates.tx += other.rates.tx;
    }
    SetRates("total", own.rates);
  }

  void SetRates(const std::string& name, Rates rates) {
    Set(name + " rx (MiB/s)", rates.rx / kMebibyte);
    Set(name + " tx (MiB/s)", rates.tx / kMebibyte);
  }

  void Set(const std::string& name, double value) {
    auto counter = counters_.find(name);
    if (counter == counters_.end()) {
      if (IsNull(value)) return;  // A reading that never comes gets no track.
      counter = counters_.emplace(name, Register(name)).first;
    }
    if (IsNull(value)) {
      nvtxCounterSampleNoValue(domain_, counter->second, NVTX_COUNTER_SAMPLE_UNAVAILABLE);
    } else {
      nvtxCounterSampleFloat64(domain_, counter->second, value);
    }
  }

  // The unit is part of the name: nsys warns about NVTX's own way to give one, and exports none.
  std::uint64_t Register(const std::string& name) {
    nvtxCounterAttr_t attributes{};
    attributes.structSize = sizeof attributes;
    attributes.schemaId = NVTX_PAYLOAD_ENTRY_TYPE_FLOAT64;
    attributes.name = name.c_str();
    attributes.scopeId = NVTX_SCOPE_CURRENT_VM;
    return nvtxCounterRegister(domain_, &attributes);
  }

  nvtxDomainHandle_t domain_ = nvtxDomainCreateA("rankscope");
  std::map<std::string, std::uint64_t> counters_;
  Subtotal interfaces_;
  Subtotal rdma_;
};

}  // namespace

std::unique_ptr<Output> MakeNvtxOutput() { return std::make_unique<NvtxOutput>(); }

}  // namespace rankscope::monitor
