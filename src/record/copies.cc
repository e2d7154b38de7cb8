#include "record/copies.h"

#include <link.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "base/format.h"
#include "base/notices.h"

// Each copy is found by an ELF note, which outlasts stripping and hidden symbols. The note holds
// the distances to this flag and to the ELF header. Only their difference counts, since patchelf
// moves notes and leaves all else. Other releases look for the same.
extern "C" {
[[gnu::used, gnu::visibility("hidden")]] std::atomic<bool> rankscope_copy_has_recorder{false};
}
asm(R"(.pushsection .note.rankscope, "a", %note
       .balign 4
       .long 10, 8, 1
       .asciz "rankscope"
       .balign 4
       .hidden __ehdr_start
       .long rankscope_copy_has_recorder - .
       .long __ehdr_start - . + 4
       .popsection)");

namespace rankscope::internal {
namespace {

constexpr std::string_view kNoteName("rankscope\0", 10);

struct Copies {
  std::vector<const char*> files;
  bool any_recorder = false;
};

/// Reads only within the object's own data, whatever a tool has done to the file.
bool FlagIsSet(const dl_phdr_info& object, std::int64_t from_header) {
  ElfW(Addr) flag = 0;
  for (int i = 0; i < object.dlpi_phnum; ++i) {
    const ElfW(Phdr)& segment = object.dlpi_phdr[i];
    if (segment.p_type != PT_LOAD) continue;
    if (segment.p_offset == 0) flag = segment.p_vaddr + from_header;
    if ((segment.p_flags & PF_W) != 0 && flag - segment.p_vaddr < segment.p_memsz) {
      return *reinterpret_cast<const std::atomic<bool>*>(object.dlpi_addr + flag);
    }
  }
  return false;
}

void ReadNotes(const dl_phdr_info& object, const ElfW(Phdr) & segment, Copies& copies) {
  const auto padded = [&](std::size_t size) {
    const std::size_t unit = segment.p_align == 8 ? 8 : 4;
    return (size + unit - 1) / unit * unit;
  };
  const auto* notes = reinterpret_cast<const char*>(object.dlpi_addr + segment.p_vaddr);
  for (std::size_t place = 0; place + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
    ElfW(Nhdr) header;
    std::memcpy(&header, notes + place, sizeof(header));
    const std::string_view name(notes + place + sizeof(header), header.n_namesz);
    const std::size_t body = padded(place + sizeof(header) + header.n_namesz);
    place = padded(body + header.n_descsz);
    std::int32_t distances[2];
    if (place > segment.p_memsz || name != kNoteName || header.n_descsz < sizeof(distances)) {
      continue;
    }
    std::memcpy(distances, notes + body, sizeof(distances));
    copies.any_recorder |= FlagIsSet(object, std::int64_t{distances[0]} - distances[1]);
    copies.files.push_back(*object.dlpi_name != '\0' ? object.dlpi_name : program_invocation_name);
  }
}

int Visit(dl_phdr_info* object, std::size_t, void* copies) noexcept try {
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    const ElfW(Phdr)& segment = object->dlpi_phdr[i];
    if (segment.p_type == PT_NOTE) ReadNotes(*object, segment, *static_cast<Copies*>(copies));
  }
  return 0;
} catch (const std::bad_alloc&) {
  return 1;
}

}  // namespace

void AnnounceRecorder(bool active) noexcept { rankscope_copy_has_recorder.store(active); }

void WarnOfCopies() noexcept try {
  Copies copies;
  dl_iterate_phdr(Visit, &copies);
  if (copies.files.size() < 2 || !copies.any_recorder) return;
  const std::string text = Format(
      "this process has {} copies of the library, in {}. What is recorded through a copy without a "
      "recorder of its own is lost, and not counted. Link each part to the shared library",
      copies.files.size(), Join(copies.files, " and "));
  Warn(text);
  SetNote("copies", text);
} catch (const std::bad_alloc&) {
  return;
}

}  // namespace rankscope::internal
