"""Adds libzmq to a rankscope-native wheel, for machines other than the one that built it."""

import argparse
import io
import os
import re
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile

# What auditwheel may see: our own, libzmq, and the runtime, whose versions decide the wheel's tag.
_AUDITED = re.compile(r"librankscope|libzmq\.|ld-|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")


def hosts_libraries(wheel: Path) -> set[str]:
    """All else that the wheel links, such as MPI and NCCL. The job brings its own."""
    needed: set[str] = set()
    with zipfile.ZipFile(wheel) as archive:
        for content in map(archive.read, archive.namelist()):
            if not content.startswith(b"\x7fELF"):
                continue
            for section in ELFFile(io.BytesIO(content)).iter_sections():
                if isinstance(section, DynamicSection):
                    needed.update(tag.needed for tag in section.iter_tags("DT_NEEDED"))
    return {name for name in needed if not _AUDITED.match(name)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="as pip built it")
    parser.add_argument("folder", type=Path, help="where the new wheel goes")
    arguments = parser.parse_args()
    if not zipfile.is_zipfile(arguments.wheel):
        parser.error(f"{arguments.wheel} is not a wheel")
    command = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", arguments.folder]
    # Beside our own libraries, so that a container needs one folder.
    command += ["--lib-sdir", "/lib", arguments.wheel]
    command += [f"--exclude={name}" for name in sorted(hosts_libraries(arguments.wheel))]
    with_patchelf = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    return subprocess.call(command, env=os.environ | {"PATH": with_patchelf})


if __name__ == "__main__":
    sys.exit(main())
