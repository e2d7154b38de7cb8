"""Has Open MPI pass our variables to other nodes, which it does not do by itself."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence

_LAUNCHER = re.compile(r"mpirun|mpiexec|orterun")
_INFO_SECONDS = 10
# Version 5 reads this one, and it conflicts with nothing.
_HARVESTED = "PMIX_MCA_pmdl_ompi_include_envars"
# Version 4 has two lists. The public one aborts a job that also has -x. The other is what the -x
# lines of parameter files become: it adds to -x, and aborts a job that also has the public one.
_PUBLIC_LIST = "mca_base_env_list"
_FILES_LIST = "mca_base_env_list_internal"
_DELIMITER = "mca_base_env_list_delimiter"
# With these, the command line has lists of its own, which ompi_info cannot show.
_OWN_LISTS = re.compile(rf"{_PUBLIC_LIST}|_file_prefix|param_files|^--?(tune|app|am)$")


def forwarding(
    names: Iterable[str],
    command: Sequence[str],
    environment: Mapping[str, str],
    warn: Callable[[str], None],
) -> dict[str, str]:
    """What to add to `environment` so that `names` reach every rank.

    It holds names and never values, since mpirun shows its parameters on ssh's command line.
    """
    names = sorted(names)
    added = {_HARVESTED: _extended(environment.get(_HARVESTED, "OMPI_*"), names, ",")}
    parameters = _version_4_parameters(command[0], environment)
    if parameters is None:
        return added
    # Version 4 takes a value with = for an assignment.
    passed = [name for name in names if "=" not in environment[name]]
    if any(_OWN_LISTS.search(word) for word in command):
        passed = []
    elif theirs := parameters.get(_PUBLIC_LIST):
        added[f"OMPI_MCA_{_PUBLIC_LIST}"] = _extended(theirs, passed, parameters[_DELIMITER])
    else:
        added[f"OMPI_MCA_{_FILES_LIST}"] = _extended(parameters[_FILES_LIST], passed, ";")
    mentioned = set(re.findall(r"\w+", " ".join(command)))
    if left := [name for name in names if name not in passed and name not in mentioned]:
        warn(f"{command[0]} must be told to pass these to other nodes: {', '.join(left)}")
    return added


def _extended(theirs: str, names: Sequence[str], delimiter: str) -> str:
    """Ours come first, so that a value that the user's list gives to one of them wins."""
    entries = theirs.split(delimiter) if theirs else []
    return delimiter.join([*(name for name in names if name not in entries), *entries])


def _version_4_parameters(program: str, environment: Mapping[str, str]) -> dict[str, str] | None:
    """From the environment and the parameter files. None if `program` is not such a launcher."""
    path = shutil.which(program)
    if path is None or not _LAUNCHER.match(os.path.basename(program)):
        return None
    folder, name = os.path.split(os.path.realpath(path))
    if name != "orterun":
        return None
    command = [f"{folder}/ompi_info", "--param", "mca", "all", "--internal", "--level", "9"]
    try:
        printed = subprocess.run(
            [*command, "--parsable"],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_INFO_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    lines = re.findall(r'^mca:mca:base:param:(\w+):value:("?)(.*)\2$', os.fsdecode(printed), re.M)
    parameters = {parameter: value for parameter, _, value in lines}
    return parameters if _FILES_LIST in parameters and parameters.get(_DELIMITER) else None
