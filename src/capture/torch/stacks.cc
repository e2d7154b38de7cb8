// Reads the Python stack of a thread from outside it, with no GIL, no lock and no signal.
// python/src/rankscope/record/stacks.py installs it, and checks it against Python's own account.
//
// The thread may be running, and any object may be freed at any moment. So no pointer of Python's
// is ever followed here: the kernel copies the memory, and refuses where there is none. What is
// read may still be stale, so a frame counts only if it is there both before and after.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "capture/torch/peek.h"

namespace {

using rankscope::capture::Copy;
using rankscope::capture::Peek;
using rankscope::capture::Word;

constexpr std::size_t kMaxThreads = 4096;
constexpr std::size_t kMaxDepth = 1024;
constexpr std::size_t kMaxFrames = 64;
constexpr Word kMaxCharacters = 512;
constexpr Word kMaxLineTableBytes = Word{1} << 20;
constexpr Word kFrameBytes = 128;  // The fields that matter lie within these.
constexpr Word kTagBits = 3;       // From 3.14, a frame's reference to its code has flags.

/// What Python can tell of itself. A name that ends in `_at` is an offset. As in stacks.py.
struct Facts {
  Word minor_version, code_type, object_bytes;
  Word file_at, name_at, first_line_at, line_table_at, instructions_at;  // In a code object.
  Word ascii_at, wide_at, bytes_at;  // Where the contents of a `str` or `bytes` begin.
  // Of the thread that calls rankscope_python_learn, from `inner`, which `outer` has called.
  Word state, handle, id, inner, outer, outer_instruction;
};

struct Layout : Facts {
  Word main_state;
  Word handle_at, frame_at;     // In a thread state.
  Word id_at;                   // In what a pthread_t points to.
  std::optional<Word> link_at;  // Up to 3.12, a thread state may lead to its frame in two hops.
  Word code_at, previous_at, instruction_at;  // In a frame.
};
std::atomic<const Layout*> known_layout{nullptr};

Word TopFrame(const Layout& layout, Word state) noexcept {
  const Word first = Peek(state + layout.frame_at);
  return layout.link_at ? Peek(first + *layout.link_at) : first;
}

struct Frame {
  Word address, code, instruction;
};

/// Innermost first.
std::vector<Frame> Frames(const Layout& layout, Word state) {
  std::vector<Frame> frames;
  for (Word address = TopFrame(layout, state); address != 0 && frames.size() < kMaxDepth;) {
    const auto bytes = Peek<std::array<char, kFrameBytes>>(address);
    const auto field = [&](Word at, auto value) {
      std::memcpy(&value, &bytes[at], sizeof(value));
      return static_cast<Word>(value);
    };
    const Word code = field(layout.code_at, Word()) & ~kTagBits;
    frames.push_back({address, code,
                      layout.minor_version == 10
                          ? 2 * field(layout.instruction_at, std::int32_t())
                          : field(layout.instruction_at, Word()) - code - layout.instructions_at});
    address = field(layout.previous_at, Word());
  }
  return frames;
}

void AppendUtf8(std::uint32_t point, std::string& text) {
  if (point < 0x20 || (point >= 0xD800 && point < 0xE000) || point > 0x10FFFF) point = '?';
  const int more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  text += static_cast<char>((more > 0 ? 0xFF80U >> more : 0) | point >> 6 * more);
  for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (point >> 6 * i & 0x3F));
}

/// The end of a `str`, as UTF-8. Empty if it is none that lies in one piece.
std::string Text(const Layout& layout, Word object) {
  const auto [length, hash, flags] = Peek<std::array<Word, 3>>(object + layout.object_bytes);
  const Word width = flags >> 2 & 7;
  const bool compact = (flags & 0x20) != 0;
  const bool ascii = (flags & 0x40) != 0;
  if (!compact || (width != 1 && width != 2 && width != 4)) return {};
  const Word kept = std::min(length, kMaxCharacters);
  const Word start = object + (ascii ? layout.ascii_at : layout.wide_at) + (length - kept) * width;
  std::string raw(kept * width, '\0');
  std::string text;
  if (!Copy(start, raw.data(), raw.size())) return text;
  for (Word at = 0; at < raw.size(); at += width) {
    std::uint32_t point = 0;
    std::memcpy(&point, &raw[at], width);
    AppendUtf8(point, text);
  }
  return text;
}

/// Decodes `co_linetable`. Nothing if the instruction has no line.
std::optional<std::int64_t> LineOf(std::string_view table, bool old_form, std::int64_t line,
                                   Word instruction) noexcept {
  std::size_t at = 0;
  const auto next = [&] { return at < table.size() ? static_cast<std::uint8_t>(table[at++]) : 0; };
  for (Word end = 0; at < table.size();) {
    const int head = next();
    const int form = head >> 3 & 15;
    bool has_line = form != 15;
    end += old_form ? head : 2 * ((head & 7) + 1);
    if (old_form) {
      const int change = (next() ^ 0x80) - 0x80;
      has_line = change != -128;
      line += has_line ? change : 0;
    } else if (form == 13 || form == 14) {
      std::int64_t change = 0;
      for (int shift = 0, part = 64; (part & 64) != 0 && shift < 36; shift += 6) {
        part = next();
        change |= std::int64_t{part & 63} << shift;
      }
      line += (change & 1) != 0 ? -(change >> 1) : change >> 1;
    } else if (form == 11 || form == 12) {
      line += form - 10;
    }
    if (instruction < end) return has_line ? std::optional(line) : std::nullopt;
    while (!old_form && at < table.size() && (table[at] & 0x80) == 0) ++at;  // The columns.
  }
  return std::nullopt;
}

/// Empty for a frame of the interpreter's own.
std::string Describe(const Layout& layout, const Frame& frame) {
  if (Peek(frame.code + layout.object_bytes - sizeof(Word)) != layout.code_type) return {};
  const std::string file = Text(layout, Peek(frame.code + layout.file_at));
  const std::string name = Text(layout, Peek(frame.code + layout.name_at));
  if (name.empty() || file == "<shim>" || file == "__init__") return {};
  const Word bytes = Peek(frame.code + layout.line_table_at);
  std::string table(std::min(Peek(bytes + layout.object_bytes), kMaxLineTableBytes), '\0');
  if (!Copy(bytes + layout.bytes_at, table.data(), table.size())) table.clear();
  const auto line =
      LineOf(table, layout.minor_version == 10,
             Peek<std::int32_t>(frame.code + layout.first_line_at), frame.instruction);
  return name + " (" + file + (line ? ":" + std::to_string(*line) : "") + ")\n";
}

/// Of a thread that runs, the frames that stay. Those that come and go within them are left out.
std::string Stack(const Layout& layout, Word state, std::size_t capacity) {
  const std::vector<Frame> frames = Frames(layout, state);
  std::vector<std::string> lines;
  for (std::size_t i = 0; i < std::min(frames.size(), kMaxFrames); ++i) {
    lines.push_back(Describe(layout, frames[i]));
  }
  const std::vector<Frame> after = Frames(layout, state);
  const auto [changed, _] = std::mismatch(
      frames.rbegin(), frames.rend(), after.rbegin(), after.rend(),
      [](const Frame& a, const Frame& b) { return a.address == b.address && a.code == b.code; });
  std::string text;
  for (auto i = static_cast<std::size_t>(frames.rend() - changed); i < lines.size(); ++i) {
    if (text.size() + lines[i].size() > capacity) break;
    text += lines[i];
  }
  return text;
}

/// The first offset below `limit`, in steps of a T, that `fits`.
template <typename T = Word, typename Fits>
bool Find(Word& offset, Word limit, Fits fits) {
  for (offset = 0; offset + sizeof(T) <= limit; offset += sizeof(T)) {
    if (fits()) return true;
  }
  return false;
}

bool FindFrameFields(Layout& layout) {
  const Word inner = TopFrame(layout, layout.state);
  const auto code = [&](Word frame) { return Peek(frame + layout.code_at) & ~kTagBits; };
  Word outer = 0;
  const auto leads_to_outer = [&] {
    outer = Peek(inner + layout.previous_at);
    // Under a debugger or compiler that evaluates frames, one of the interpreter's lies between.
    if (code(outer) != layout.outer) outer = Peek(outer + layout.previous_at);
    return code(outer) == layout.outer;
  };
  if (!Find(layout.code_at, kFrameBytes, [&] { return code(inner) == layout.inner; }) ||
      !Find(layout.previous_at, kFrameBytes, leads_to_outer)) {
    return false;
  }
  Word& at = layout.instruction_at;
  if (layout.minor_version == 10) {
    return Find<std::int32_t>(at, kFrameBytes, [&] {
      return at > layout.code_at && Peek<std::uint32_t>(outer + at) == layout.outer_instruction / 2;
    });
  }
  return Find(at, kFrameBytes, [&] {
    return Peek(outer + at) == layout.outer + layout.instructions_at + layout.outer_instruction;
  });
}

/// Finds the private fields by the values that they must have just now.
bool FindFields(Layout& layout) {
  // Every thread state begins with its two neighbours in a list, whose last is the main thread's.
  layout.main_state = layout.state;
  for (std::size_t i = 0; i < kMaxThreads; ++i) {
    const Word next = Peek(layout.main_state + sizeof(Word));
    if (next == 0) break;
    layout.main_state = next;
  }
  if (layout.minor_version == 11) layout.link_at = sizeof(Word);
  if (layout.minor_version == 12) layout.link_at = 0;
  return Find(layout.handle_at, 512,
              [&] { return Peek(layout.state + layout.handle_at) == layout.handle; }) &&
         Find<std::int32_t>(
             layout.id_at, 2048,
             [&] { return Peek<std::uint32_t>(layout.handle + layout.id_at) == layout.id; }) &&
         Find(layout.frame_at, 256, [&] { return FindFrameFields(layout); });
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// With the GIL. Returns null, or why stacks cannot be read.
const char* rankscope_python_learn(const Facts* facts) try {
  if (Peek(reinterpret_cast<Word>(facts)) != facts->minor_version) {
    return "the system call process_vm_readv is not allowed";
  }
  Layout layout{};
  static_cast<Facts&>(layout) = *facts;
  if (!FindFields(layout)) return "its frames have an unknown layout";
  known_layout.store(new Layout(layout));  // Never freed, since a reader may be using it.
  return nullptr;
} catch (const std::exception&) {
  return "out of memory";
}

/// A rankscope_stack_reader.
std::size_t rankscope_python_stack(std::int32_t thread, char* text, std::size_t capacity) try {
  const Layout* layout = known_layout.load();
  Word state = layout != nullptr ? layout->main_state : 0;
  for (std::size_t i = 0; state != 0 && i < kMaxThreads; ++i, state = Peek(state)) {
    if (Peek<std::int32_t>(Peek(state + layout->handle_at) + layout->id_at) != thread) continue;
    for (int tries = 0; tries < 3; ++tries) {
      const std::string stack = Stack(*layout, state, capacity);
      if (!stack.empty()) return stack.copy(text, stack.size() - 1);
    }
  }
  return 0;
} catch (const std::exception&) {
  return 0;
}

}  // extern "C"
#pragma GCC visibility pop
