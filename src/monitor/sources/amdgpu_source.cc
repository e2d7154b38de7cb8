#include "monitor/sources/amdgpu_source.h"

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "base/clock.h"
#include "base/format.h"
#include "monitor/file.h"
#include "monitor/text.h"

namespace rankscope::monitor {
namespace {

using internal::Format;

using Card = AmdgpuSource::Card;
using internal::OrNull;

constexpr std::int64_t kSearchEveryNs = 5 * internal::kSecondNs;

std::string PciAddress(const std::string& device, const std::string& otherwise) {
  constexpr std::string_view kKey = "PCI_SLOT_NAME=";
  const Attribute uevent(device + "/uevent");
  for (const std::string_view line : Split(uevent.text, "\n")) {
    if (StartsWith(line, kKey)) return std::string(line.substr(kKey.size()));
  }
  const std::string target = LinkTarget(device);
  return target.empty() ? otherwise : target.substr(target.rfind('/') + 1);
}

/// The input file of the sensor with this label, or empty.
std::string TemperatureFile(const std::string& hwmon, std::string_view label) {
  for (int n = 1; n <= 3; ++n) {
    std::string input = Format("temp{}_input", n);
    if (Attribute(Format("{}/temp{}_label", hwmon, n)).text == label &&
        Exists(Format("{}/{}", hwmon, input))) {
      return input;
    }
  }
  return {};
}

/// Empty if the file is missing, or holds a placeholder.
std::string Identifier(const std::string& path) {
  const Attribute file(path);
  return file.text == "N/A" || file.text.find_first_not_of('0') == std::string::npos ? ""
                                                                                     : file.text;
}

/// AMD's exporter always gives the serial number, and the unique id only if configured to. With
/// the same choice here as in collect/scrape/amd_dme.py, a card that both read has one id.
void PreferSerials(std::vector<Card>& cards) {
  for (Card& card : cards) {
    const auto same = [&](const Card& other) { return other.serial == card.serial; };
    if (!card.serial.empty() && std::count_if(cards.begin(), cards.end(), same) == 1) {
      card.id = card.serial;
    }
  }
}

std::vector<Card> FindCards(const std::string& drm) {
  std::vector<Card> cards;
  for (const std::string& name : ListFolder(drm)) {
    if (!StartsWith(name, "card") || !ParseInteger<unsigned>(name.substr(4))) continue;
    Card card;
    card.device = Format("{}/{}/device", drm, name);
    if (Attribute(card.device + "/vendor").text != "0x1002") continue;

    const std::string address = PciAddress(card.device, name);
    card.serial = Identifier(card.device + "/serial_number");
    card.id = Identifier(card.device + "/unique_id");
    if (card.id.empty()) card.id = address;
    card.model = Attribute(card.device + "/product_name").text;
    if (card.model.empty()) card.model = address;

    const std::vector<std::string> hwmons = ListFolder(card.device + "/hwmon");
    card.hwmon = card.device + "/hwmon/" + (hwmons.empty() ? "hwmon0" : hwmons.front());
    card.temperature = TemperatureFile(card.hwmon, "junction");
    if (card.temperature.empty()) card.temperature = TemperatureFile(card.hwmon, "edge");
    if (card.temperature.empty() && !Exists(card.hwmon + "/temp1_label")) {
      card.temperature = "temp1_input";
    }
    card.memory_temperature = TemperatureFile(card.hwmon, "mem");
    cards.push_back(std::move(card));
  }
  PreferSerials(cards);
  return cards;
}

void ReadCard(const Card& card, int index, Sample& sample) {
  const std::string subject = Format("amdgpu {}", index);
  enum Zero { kIsReading, kMeansNoSensor };
  const auto first_of = [&](std::string_view column, const std::string& folder,
                            std::initializer_list<std::string_view> files, Zero zero) {
    std::string why = "no such sensor";
    for (const std::string_view name : files) {
      if (name.empty()) continue;
      const Attribute file(Format("{}/{}", folder, name));
      const std::optional<std::int64_t> count = file.Count();
      if (count && (*count != 0 || zero == kIsReading)) return count;
      if (file.error != ENOENT) why = Format("{}: {}", name, file.Problem());
    }
    sample.AddUnsupported(subject, column, why);
    return std::optional<std::int64_t>();
  };
  const auto driver = [&](std::string_view column, std::string_view file) {
    return first_of(column, card.device, {file}, kIsReading);
  };
  const auto sensor = [&](std::string_view column, std::initializer_list<std::string_view> files,
                          Zero zero = kMeansNoSensor) {
    return OrNull<double>(first_of(column, card.hwmon, files, zero));
  };

  GpuRow row;
  row.time_ns = internal::NowNs();
  row.vendor = "amd";
  row.via = "amdgpu";
  row.index = index;
  row.uuid = sample.Keep(card.id);
  row.model = sample.Keep(card.model);
  row.util_pct = OrNull<double>(driver("util_pct", "gpu_busy_percent"));
  row.memory_util_pct = OrNull<double>(driver("memory_util_pct", "mem_busy_percent"));
  row.memory_used_bytes = OrNull<std::int64_t>(driver("memory_used_bytes", "mem_info_vram_used"));
  row.memory_total_bytes =
      OrNull<std::int64_t>(driver("memory_total_bytes", "mem_info_vram_total"));
  row.power_w = sensor("power_w", {"power1_average", "power1_input"}) / 1e6;
  row.energy_j = sensor("energy_j", {"energy1_input"}) / 1e6;
  row.temperature_c = sensor("temperature_c", {card.temperature}) / 1e3;
  row.memory_temperature_c = sensor("memory_temperature_c", {card.memory_temperature}) / 1e3;
  row.sm_clock_mhz = sensor("sm_clock_mhz", {"freq1_input"}, kIsReading) / 1e6;
  row.memory_clock_mhz = sensor("memory_clock_mhz", {"freq2_input"}, kIsReading) / 1e6;
  sample.AddUnsupported(subject, "throttle, throttled_ns, ecc_errors, xid", "not read from sysfs");
  if (!sample.AddGpu(row)) {
    sample.AddNote(subject, Note::Kind::kProblem, "no file in " + card.device + " gives a reading");
  }
}

}  // namespace

void AmdgpuSource::Read(Sample& sample) {
  if (const std::int64_t now_ns = internal::NowNs(); now_ns >= next_search_ns_) {
    cards_ = FindCards(drm_);
    next_search_ns_ = now_ns + kSearchEveryNs;
  }
  if (cards_.empty()) sample.AddNote("amdgpu", Note::Kind::kAbsent, "no AMD card in " + drm_);
  int index = 0;
  for (const Card& card : cards_) ReadCard(card, index++, sample);
}

}  // namespace rankscope::monitor
