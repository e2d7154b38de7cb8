"""The variables that make an unmodified job record its calls."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rankscope.errors import RankscopeError
from rankscope.launch.native import LIBRARY, MONITOR, find_library_folder
from rankscope.launch.nccl_plugins import default_profiler

_MPI_PRELOAD = "librankscope_mpi.so"
_MPI_BINDING = "librankscope_mpi_for_"  # Followed by the soname of the MPI that it links.
_TORCH_CALLS = "librankscope_torch.so"
NCCL_PLUGIN = "libnccl-profiler-rankscope.so"
_PROFILER = "NCCL_PROFILER_PLUGIN"
_STARTUP = Path(__file__).absolute().parents[1] / "record" / "startup"
# These end the process unless they are the first library that it loads.
_SANITIZER = re.compile(r"lib(asan|clang_rt\.asan)\b")


class CaptureError(RankscopeError):
    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(f"{cause}. {advice}")
        self.cause, self.advice = cause, advice


class NotInstalledError(CaptureError):
    """A part that `all` leaves out."""


class DisplacesError(CaptureError):
    """A part that would put another tool out. `all` leaves it out, and says so."""


@dataclass(frozen=True)
class Capture:
    """What one name of `--capture` needs."""

    variables: dict[str, str]
    folders: tuple[Path, ...]  # Which the job must see, at these paths. The library's is first.


def capture_for(
    names: Sequence[str],
    environment: Mapping[str, str],
    warn: Callable[[str], None] = lambda text: None,
) -> dict[str, Capture]:
    """By name. Each variable includes what `environment` has in it.

    Raises `RankscopeError` for a name that cannot be captured here. `all` is each that can.
    """
    captures: dict[str, Capture] = {}
    left_out = []
    for name, prepare in CAPTURES.items():
        if name not in names and "all" not in names:
            continue
        try:
            captures[name] = prepare({**environment, **variables_of(captures)})
        except CaptureError as error:
            if name in names or not isinstance(error, NotInstalledError | DisplacesError):
                raise RankscopeError(f"cannot capture {name}: {error}") from None
            if isinstance(error, DisplacesError):
                warn(f"{name} is not captured: {error}")
            left_out.append(error)
    if left_out and not captures:
        raise RankscopeError(f"cannot capture anything: {left_out[0]}")
    return captures


def variables_of(captures: Mapping[str, Capture]) -> dict[str, str]:
    return {name: value for each in captures.values() for name, value in each.variables.items()}


def supported_mpis(folder: Path) -> list[str]:
    """The sonames of the MPI libraries that the installation in `folder` was built for."""
    return sorted(path.name.removeprefix(_MPI_BINDING) for path in folder.glob(f"{_MPI_BINDING}*"))


def _mpi(environment: Mapping[str, str]) -> Capture:
    folder = _library_folder()
    preload = folder / _MPI_PRELOAD
    if not preload.is_file() or not supported_mpis(folder):
        raise NotInstalledError(
            f"the libraries in {folder} were built without MPI",
            "Build them again where your MPI's mpicxx is on the PATH.",
        )
    # The loader splits at these, or expands them, and has no way to escape them.
    _refuse(r"[ :]|\$\{?(ORIGIN|LIB|PLATFORM)\b", preload, "LD_PRELOAD")
    theirs = re.findall("[^ :]+", environment.get("LD_PRELOAD", ""))
    first = [entry for entry in theirs[:1] if _SANITIZER.match(os.path.basename(entry))]
    rest = [entry for entry in theirs[len(first) :] if os.path.basename(entry) != _MPI_PRELOAD]
    return Capture({"LD_PRELOAD": ":".join([*first, str(preload), *rest])}, (folder,))


def _torch(environment: Mapping[str, str]) -> Capture:
    named = environment.get("RANKSCOPE_LIBRARY")
    library = Path(named).absolute() if named else _library_folder() / LIBRARY
    if not named and not library.with_name(_TORCH_CALLS).is_file():
        raise NotInstalledError(
            f"the libraries in {library.parent} lack {_TORCH_CALLS}",
            "Install or build all of them again, from this release.",
        )
    if not os.path.isfile(library):
        raise CaptureError(f"RANKSCOPE_LIBRARY={library}: no such file", "Correct it, or unset it.")
    _refuse(":", _STARTUP, "PYTHONPATH")
    # An empty entry means the working folder, so none is added, and none is taken away.
    theirs = environment["PYTHONPATH"].split(":") if environment.get("PYTHONPATH") else []
    rest = [entry for entry in theirs if Path(entry).parts[-3:] != _STARTUP.parts[-3:]]
    variables = {"RANKSCOPE_LIBRARY": str(library), "PYTHONPATH": ":".join([str(_STARTUP), *rest])}
    return Capture(variables, (library.parent, _STARTUP.parents[1]))


def _nccl(environment: Mapping[str, str]) -> Capture:
    folder = _library_folder()
    plugin = folder / NCCL_PLUGIN
    if not plugin.is_file():
        raise NotInstalledError(
            f"the libraries in {folder} lack {NCCL_PLUGIN}",
            "Install or build all of them again, from this release.",
        )
    _refuse(",", plugin, _PROFILER)
    theirs = environment.get(_PROFILER, "")
    entries = theirs.split(",")
    ours = [os.path.basename(entry) in (NCCL_PLUGIN, "rankscope") for entry in entries]
    if any(ours):
        kept = [str(plugin) if is_ours else e for e, is_ours in zip(entries, ours, strict=True)]
        return Capture({_PROFILER: ",".join(kept)}, (folder,))
    if other := f"{_PROFILER}={theirs}" if theirs else default_profiler(environment):
        raise DisplacesError(
            f"NCCL has room for one profiler plugin, and {other} has taken it",
            f"Set {_PROFILER}=rankscope to replace it. NCCL 2.32 and later take a list of both.",
        )
    return Capture({_PROFILER: str(plugin)}, (folder,))


CAPTURES: dict[str, Callable[[Mapping[str, str]], Capture]] = {
    "mpi": _mpi,
    "torch": _torch,
    "nccl": _nccl,
}


def _library_folder() -> Path:
    if folder := find_library_folder():
        return folder
    raise NotInstalledError(
        f"{LIBRARY} is not found",
        f"Install the rankscope-native wheel beside this package, or put the {MONITOR} of a"
        " shared build on the PATH.",
    )


def _refuse(pattern: str, path: Path, variable: str) -> None:
    if found := re.search(pattern, str(path)):
        raise CaptureError(
            f"{variable} cannot hold {path}, because of its {found[0]!r}",
            "Install rankscope under another path.",
        )
