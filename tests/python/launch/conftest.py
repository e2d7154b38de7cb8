import sys

import pytest

MPI_FILES = ["librankscope_mpi.so", "librankscope_mpi_for_libmpi.so.40"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a prefix of empty files, puts it on the PATH, and gives its library folder."""
    for name in "LD_PRELOAD", "PYTHONPATH", "RANKSCOPE_LIBRARY", "NCCL_PROFILER_PLUGIN":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setitem(sys.modules, "rankscope_native", None)

    def lay_out(name="prefix", lib="lib", files=MPI_FILES):
        prefix = tmp_path / name
        (prefix / lib).mkdir(parents=True)
        for file in "librankscope.so.0", "librankscope_torch.so", *files:
            (prefix / lib / file).touch()
        (prefix / "bin").mkdir()
        (prefix / "bin/rankscope-monitor").touch(0o755)
        link = tmp_path / "bin/rankscope-monitor"
        if not link.exists():
            link.parent.mkdir()
            link.symlink_to(prefix / "bin/rankscope-monitor")
        monkeypatch.setenv("PATH", f"{link.parent}:/usr/bin:/bin")
        return prefix / lib

    return lay_out
