// A group's hooks, as C functions that record a blocking call without entering Python.
//
// A job's work empties the caches between calls, and then reading one call in Python costs more
// than all the rest. So the hooks in python/src/rankscope/record/torch/hooks.py see each kind of
// call once, and say what to do with those like it. They get every call that is not known here.

#include <cstdint>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>
#include <utility>

#include "capture/torch/peek.h"
#include "capture/torch/symbols.h"
#include "rankscope/c.h"

extern "C" {  // In calls.cc.
std::uint64_t rankscope_torch_begin(rankscope_comm* comm, const rankscope_call_start* start);
bool rankscope_torch_issued(int pieces);
}

namespace {

using rankscope::capture::Peek;
using rankscope::capture::Word;

struct PyObject;
using Hook = PyObject* (*)(PyObject* in_python, PyObject* call);

struct PyMethodDef {
  const char* name;
  Hook function;
  int flags = 8;  // METH_O
  const char* doc = nullptr;
};

/// From CPython's stable ABI, and PyTorch's. A tensor's handle is the address of an at::Tensor.
struct {
  PyObject* (*new_function)(PyMethodDef*, PyObject* self, PyObject* module);
  PyObject* (*call)(PyObject*, ...);
  void (*add_reference)(PyObject*);
  PyObject* none;
  std::int32_t (*numel)(const Word*, std::int64_t*);
  std::int32_t (*dtype)(const Word*, std::int32_t*);
  std::int32_t (*layout)(const Word*, std::int32_t*);
  std::int32_t (*device_type)(const Word*, std::int32_t*);
  const std::int64_t* step;
  Word object_bytes;  // A pybind11 object has the address of its value after this much.
} host;

/// The layout of c10d::PreHookArgs. repeats.py compares it with PyTorch's header, and `Agrees`
/// with each call that is learnt.
struct Arguments {
  struct Tensors {
    const Word *begin, *end, *limit;
  };
  std::uint8_t name;
  std::uint8_t async_op;
  Tensors inputs, outputs;
  std::int64_t root;
};

/// What Python read of a call, and how it records it. As in repeats.py.
struct Lesson {
  std::int64_t name, root, inputs, outputs;
  std::int64_t sized_by_inputs, first_sized, element_bytes;
};

/// The Python hook, which stands for its group; the operation and its root; and the tensors'
/// dtype, layout and type of device.
using Traits = std::tuple<std::int32_t, std::int32_t, std::int32_t>;
using Key = std::tuple<PyObject*, std::uint8_t, std::int64_t, Traits>;

struct Repeat {
  rankscope_comm* comm;
  rankscope_call_start start;
  bool sized_by_inputs;
  std::int64_t element_bytes;
};

struct Repeats {
  std::mutex mutex;  // For a Python with no GIL.
  std::map<Key, Repeat> known;
};
Repeats& repeats = *new Repeats;  // Hooks may run during `exit`.

thread_local bool issuing_repeat = false;

/// Nothing unless it blocks, and has tensors that are all alike.
std::optional<Key> KeyOf(PyObject* hook, const Arguments& call) noexcept {
  if (call.async_op != 0) return std::nullopt;
  std::optional<Traits> shared;
  for (const Arguments::Tensors& tensors : {call.inputs, call.outputs}) {
    for (const Word* tensor = tensors.begin; tensor != tensors.end; ++tensor) {
      Traits own;
      auto& [dtype, layout, device] = own;
      if (host.dtype(tensor, &dtype) != 0 || host.layout(tensor, &layout) != 0 ||
          host.device_type(tensor, &device) != 0 || (shared && own != *shared)) {
        return std::nullopt;
      }
      shared = own;
    }
  }
  return shared ? std::optional(Key(hook, call.name, call.root, *shared)) : std::nullopt;
}

std::optional<Repeat> RepeatOf(PyObject* hook, PyObject* object) {
  const std::lock_guard lock(repeats.mutex);
  if (repeats.known.empty()) return std::nullopt;  // Else the layout has been checked.
  const Arguments& call =
      **reinterpret_cast<const Arguments**>(reinterpret_cast<char*>(object) + host.object_bytes);
  const std::optional<Key> key = KeyOf(hook, call);
  const auto found = key ? repeats.known.find(*key) : repeats.known.end();
  if (found == repeats.known.end()) return std::nullopt;
  Repeat repeat = found->second;
  const Arguments::Tensors& sized = repeat.sized_by_inputs ? call.inputs : call.outputs;
  if (sized.begin == sized.end) return std::nullopt;
  repeat.start.bytes = 0;
  for (const Word* tensor = sized.begin; tensor != sized.end; ++tensor) {
    std::int64_t elements = 0;
    if (host.numel(tensor, &elements) != 0) return std::nullopt;
    repeat.start.bytes += elements * repeat.element_bytes;
  }
  return repeat;
}

PyObject* None() noexcept {
  host.add_reference(host.none);
  return host.none;
}

PyObject* Before(PyObject* in_python, PyObject* call) {
  const std::optional<Repeat> repeat = RepeatOf(in_python, call);
  issuing_repeat = repeat.has_value();
  if (!repeat) return host.call(in_python, call, nullptr);
  if (*host.step != RANKSCOPE_NONE) rankscope_set_step(*host.step);
  rankscope_torch_begin(repeat->comm, &repeat->start);
  return None();
}

PyObject* After(PyObject* in_python, PyObject* call) {
  if (!std::exchange(issuing_repeat, false)) return host.call(in_python, call, nullptr);
  rankscope_torch_issued(1);
  return None();
}

bool Agrees(const Arguments& call, const Lesson& lesson) noexcept {
  const auto has = [](const Arguments::Tensors& tensors, std::int64_t count) {
    return reinterpret_cast<Word>(tensors.end) - reinterpret_cast<Word>(tensors.begin) ==
           static_cast<Word>(count) * sizeof(Word);
  };
  const Word* first = (lesson.sized_by_inputs != 0 ? call.inputs : call.outputs).begin;
  return call.name == lesson.name && call.async_op == 0 && call.root == lesson.root &&
         has(call.inputs, lesson.inputs) && has(call.outputs, lesson.outputs) &&
         Peek<std::int64_t>(reinterpret_cast<Word>(first)) == lesson.first_sized;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// Comes first, with the handles of two libraries. False if one lacks a function.
bool rankscope_torch_bind_repeats(void* python, void* torch, PyObject* none, Word object_bytes,
                                  const std::int64_t* step) {
  host.none = none;
  host.object_bytes = object_bytes;
  host.step = step;
  return FindSymbol(python, "PyCFunction_NewEx", host.new_function) &&
         FindSymbol(python, "PyObject_CallFunctionObjArgs", host.call) &&
         FindSymbol(python, "Py_IncRef", host.add_reference) &&
         FindSymbol(torch, "aoti_torch_get_numel", host.numel) &&
         FindSymbol(torch, "aoti_torch_get_dtype", host.dtype) &&
         FindSymbol(torch, "aoti_torch_get_layout", host.layout) &&
         FindSymbol(torch, "aoti_torch_get_device_type", host.device_type);
}

/// The pre-hook or post-hook to register in place of this Python one.
PyObject* rankscope_torch_hook(PyObject* in_python, bool before) {
  static PyMethodDef pre_hook{"rankscope_before", Before};
  static PyMethodDef post_hook{"rankscope_after", After};
  return host.new_function(before ? &pre_hook : &post_hook, in_python, nullptr);
}

/// From within the pre-hook `in_python`. False if the call does not lie in memory as expected.
bool rankscope_torch_learn(PyObject* in_python, PyObject* object, const Lesson* lesson,
                           rankscope_comm* comm, const rankscope_call_start* start) try {
  const auto call = Peek<Arguments>(Peek(reinterpret_cast<Word>(object) + host.object_bytes));
  if (!Agrees(call, *lesson)) return false;
  if (const std::optional<Key> key = KeyOf(in_python, call)) {
    const std::lock_guard lock(repeats.mutex);
    repeats.known[*key] = {comm, *start, lesson->sized_by_inputs != 0, lesson->element_bytes};
  }
  return true;
} catch (const std::exception&) {
  return false;
}

/// Before a communicator or a hook goes. Python then sees each kind of call once more.
void rankscope_torch_forget() {
  const std::lock_guard lock(repeats.mutex);
  repeats.known.clear();
}

}  // extern "C"
#pragma GCC visibility pop
