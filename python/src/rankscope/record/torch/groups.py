"""Process groups: which are recorded, and as which communicators."""

from __future__ import annotations

import ctypes
import hashlib
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from rankscope.record.library import Library, utf8
from rankscope.record.session import session
from rankscope.record.torch import nccl
from rankscope.record.torch.calls import Calls
from rankscope.record.torch.hooks import Group, Hooks, Kernels
from rankscope.record.torch.parts import CALLS, Wrap, replace


def why_unrecorded(backend: str) -> str | None:
    """None if another layer records this backend's calls."""
    if backend.startswith("nccl"):
        return None if nccl.plugin_path() else "not recorded: add `nccl` to --capture"
    if backend == "gloo":
        return "not recorded: Gloo is wrapped, as TORCH_DISTRIBUTED_DEBUG=DETAIL does"
    if backend != "mpi":
        return "not recorded: only Gloo's calls are"
    if "librankscope_mpi" in os.environ.get("LD_PRELOAD", ""):
        return None
    return "not recorded: add `mpi` to --capture"


def _meeting_place(store: Any) -> str:
    """Differs between jobs. A host's name or a folder could also differ between members."""
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    place = getattr(store, "port", None) or os.path.basename(getattr(store, "path", ""))
    return f"{os.environ.get('TORCHELASTIC_RUN_ID')} {place}"


def _names(name: str, process_group: Any) -> tuple[str, list[int]]:
    """Its label and its members. PyTorch lists those only after it has made the group."""
    places = torch.distributed.distributed_c10d._world.pg_group_ranks.get(process_group)
    described = process_group.group_desc not in ("", "undefined")
    label = process_group.group_desc if described else f"group {name}"
    return label, sorted(places, key=places.get) if places else []


class Groups:
    def __init__(self) -> None:
        self._plugin: nccl.Plugin | None = None
        self.calls: Calls | None = None
        self._kernels: Kernels | None = None
        self._groups: dict[str, Group] = {}
        self._hooks: dict[str, Hooks] = {}
        self._made: Counter[str] = Counter()

    def add(self, name: str, process_group: Any) -> None:
        library = session.start(as_rank=True)
        if library is None or not CALLS.on:
            return
        world = torch.distributed.distributed_c10d._world
        if world.default_pg is None:
            library.set_rank(process_group.rank())
        backends = {d.type: process_group._get_backend(d) for d in process_group._device_types}
        gloo = {
            device: backend
            for device, backend in backends.items()
            if type(backend).__name__ == "ProcessGroupGloo"
        }
        others = {backends[device].name() for device in backends.keys() - gloo.keys()}
        for other in others if backends else {process_group.name()}:
            if reason := why_unrecorded(other.lower()):
                session.note(f"unseen {other} calls", reason)
        self.remove(name)
        elsewhere = backends.keys() - gloo.keys()
        if on_nccl := [d for d in elsewhere if backends[d].name().lower().startswith("nccl")]:
            self.add_nccl(name, process_group, on_nccl)
        if not gloo:
            return
        if self.calls is None:
            self.calls = Calls(library)
            self._kernels = Kernels(self.calls, self._groups)
        group = self._groups[name] = Group(
            process_group.size(),
            gloo,
            bool(others),
            lambda: self._communicator(library, name, process_group),
        )
        if hasattr(process_group, "register_pre_hook"):
            self._hooks[name] = Hooks(self.calls, group, process_group)

    def add_nccl(self, name: str, process_group: Any, devices: list[str]) -> None:
        if self._plugin is None and (path := nccl.plugin_path()):
            try:
                self._plugin = nccl.Plugin(path)
            except OSError as error:
                session.note("unseen nccl calls", f"not recorded: {error}")
        if self._plugin:
            self._plugin.add(name, process_group, devices, lambda: _names(name, process_group))

    def _communicator(self, library: Library, name: str, process_group: Any) -> ctypes.c_void_p:
        """At the first call, since PyTorch lists the members only after it has made the group."""
        world = torch.distributed.distributed_c10d._world
        label, members = _names(name, process_group)
        _, store = world.pg_map.get(process_group, (None, None))
        identity = f"{_meeting_place(store)} {name} {members}"
        self._made[identity] += 1  # Names start again after `destroy_process_group`.
        digest = hashlib.blake2b(utf8(f"{identity} {self._made[identity]}"), digest_size=8)
        comm = library.comm_create(
            utf8(label),
            int.from_bytes(digest.digest(), "big"),
            process_group.rank(),
            process_group.size(),
            (ctypes.c_int32 * len(members))(*members) if members else None,
        )
        if not comm:
            raise ValueError(f"the members of group {name} contradict its size or rank")
        return ctypes.c_void_p(comm)

    def remove(self, name: str) -> None:
        if self._plugin:
            self._plugin.remove(name)
        if hooks := self._hooks.pop(name, None):
            hooks.remove()
        group = self._groups.pop(name, None)
        if group and group.comm and session.library:
            comm, group.comm = group.comm, None
            session.library.comm_destroy(comm)

    def remove_all(self) -> None:
        if self._plugin:
            self._plugin.remove_all()
        for name in list(self._groups):
            self.remove(name)

    def close(self) -> None:
        """A hook that PyTorch still holds when Python is gone crashes the process."""
        if self.calls:
            self.calls.native.refused()
        for hooks in self._hooks.values():
            hooks.remove()
        self._hooks.clear()
        if self._plugin:
            self._plugin.remove_all()
            self._plugin.leave()
        if self._kernels:
            self._kernels.remove()
            self._kernels = None
        if self.calls:
            self.calls.await_last_ends()

    def after_fork(self) -> None:
        """The child has no use of its parent's groups, whose threads it lacks."""
        self.calls = None
        self.close()
        self._groups.clear()


groups = Groups()


def _followed_by(action: Callable[..., None]) -> Wrap:
    guarded = CALLS.guard(action, always=True)

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            guarded(*args, **kwargs)
            return result

        return wrapper

    return wrap


def install() -> None:
    if not torch.distributed.is_available():
        return
    c10d = torch.distributed.distributed_c10d
    replace(c10d, "_unregister_process_group", _followed_by(groups.remove))
    replace(c10d, "_unregister_all_process_groups", _followed_by(groups.remove_all))
    replace(c10d, "_register_process_group", _followed_by(groups.add))
    session.at_close.append(groups.close)
    os.register_at_fork(after_in_child=CALLS.guard(groups.after_fork, always=True))
