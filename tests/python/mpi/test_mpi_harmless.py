"""The preloaded library meets every process of a job, and processes with any MPI or none."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from rankscope import open_run
from support import mpi
from support.collecting import environment, query
from support.toolchain import call

PROGRAM = """
#include <mpi.h>
#include <stdio.h>
int main(int argc, char** argv) {
  int one = 1, sum = 0;
  MPI_Comm copy;
  MPI_Init(&argc, &argv);
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, copy);
  MORE;
  printf("sum %d\\n", sum);
  return MPI_Finalize();
}
"""

# Another MPI's binary interface, with handles of 64 bits and a status of another size.
OTHER_MPI = """
int MPI_Init(void* argc, void* argv) { return 0; }
#ifndef STUB
int PMPI_Init(void* argc, void* argv) { return 0; }
#endif
int MPI_Recv(void* data, int count, long type, int peer, int tag, long comm, char* status) {
  *status = 'x';
  return type == 1L << 40 && comm == 1L << 50 ? 42 : 1;
}
"""
OTHER_PROGRAM = """
#include <stdio.h>
int MPI_Init(void*, void*), MPI_Recv(void*, int, long, int, int, long, char*);
int main(void) {
  char status = 0;
  MPI_Init(0, 0);
  printf("%d ", MPI_Recv(0, 0, 1L << 40, 0, 0, 1L << 50, &status));
  putchar(status);
}
"""


@pytest.fixture
def preload(build_dir):
    return build_dir / "lib/librankscope_mpi.so"


@pytest.fixture
def captured(preload, tmp_path, cli, out):
    """Runs a command with the library preloaded, and imports what it recorded into `out`."""

    def run(*command, status=0, preloaded=True):
        sink = tmp_path / "sink"
        variables = environment(endpoint=f"file://{sink}")
        if preloaded:
            variables["LD_PRELOAD"] = str(preload)
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=100)
        assert done.returncode == status, done.stderr
        assert "rankscope" not in done.stderr
        if sink.exists():
            assert cli("import", sink, "--out", out)[0] == 0
        return done.stdout

    return run


@pytest.fixture
def built(build_dir, tmp_path):
    def build(more="", *flags):
        mpi.hooks(build_dir)
        (tmp_path / "program.c").write_text(PROGRAM.replace("MORE", more))
        return mpi.compile_c(tmp_path / "program.c", tmp_path / "program", *flags)

    return build


def notes(out):
    with open_run(out) as run:
        return [json.loads(text or "{}") for text in run.table("sources")["notes"].to_pylist()]


def test_it_needs_only_libc_and_exports_only_mpi(preload):
    needed = set(re.findall(r"NEEDED +([\w+-]+)", call("objdump", "-p", preload)))
    assert needed <= {"libc", "libdl", "libpthread"}
    exported = call("nm", "-D", "--defined-only", "-j", preload).split()
    assert "MPI_Send" in exported
    assert [name for name in exported if not name.lower().startswith("mpi_")] == []


def test_a_process_without_mpi_loads_nothing_and_is_no_source(captured, out):
    probe = "import ctypes; print(ctypes.CDLL(None).MPI_Init(0, 0), open('/proc/self/maps').read())"
    printed = captured(sys.executable, "-c", probe)
    assert printed.startswith("1 ")
    assert not re.search(r"libzmq|librankscope\.so|libmpi\.so", printed)
    assert not out.exists()


@pytest.mark.parametrize("stub", [False, True])
def test_another_mpi_gets_its_arguments_whole(captured, tmp_path, out, stub):
    library, program = tmp_path / "libother.so.3", tmp_path / "other"
    flags = ["-shared", "-fPIC", "-Wl,-soname,libother.so.3", *["-DSTUB"] * stub]
    call("gcc", *flags, "-o", library, "-xc", "-", input=OTHER_MPI)
    link = ["-xnone", library, f"-Wl,-rpath,{tmp_path}"]
    call("gcc", "-o", program, "-xc", "-", *link, input=OTHER_PROGRAM)
    assert captured(program) == "42 x"
    if stub:
        assert not out.exists()
    else:
        assert "the hooks for libother.so.3 cannot be loaded" in notes(out)[0]["unseen MPI calls"]


def test_a_job_runs_with_only_some_ranks_captured(captured, built, preload, out):
    program = built()
    job = mpi.mpirun(1, "env", f"LD_PRELOAD={preload}", program, ":", "-n", 2, program)
    assert captured(*job, preloaded=False) == "sum 3\n" * 3
    assert query(out, "SELECT rank, kind FROM collectives ORDER BY start_ns") == [
        (0, "setup"),
        (0, "all_reduce"),
        (0, "teardown"),
    ]


def test_an_mpi_that_python_opens_privately_is_found(captured, built, out):
    module = built("", "-shared", "-fPIC")
    script = f"import ctypes; ctypes.CDLL({str(module)!r}, ctypes.RTLD_LOCAL).main(0, None)"
    assert captured(*mpi.mpirun(2, sys.executable, "-c", script)) == "sum 2\n" * 2
    assert query(out, "SELECT count(*) FROM collectives WHERE kind = 'all_reduce'") == [(2,)]


def test_windows_are_noted_and_an_abort_keeps_its_rows(captured, built, out):
    window = "MPI_Win window; MPI_Win_create(&one, 4, 4, MPI_INFO_NULL, copy, &window);"
    captured(*mpi.mpirun(1, built(f"{window} MPI_Abort(copy, 3)")), status=3)
    assert set(notes(out)[0]) == {"unseen MPI one-sided calls", "MPI"}
    assert query(out, "SELECT count(*) FROM collectives") == [(2,)]


def test_calls_from_an_old_exit_handler_work_and_their_loss_is_noted(
    captured, build_dir, tmp_path, out
):
    mpi.hooks(build_dir)
    (tmp_path / "late.c").write_text(
        """#include <mpi.h>
        #include <stdio.h>
        #include <stdlib.h>
        static void Leave(void) {
          MPI_Comm copy;
          MPI_Comm_dup(MPI_COMM_WORLD, &copy);
          int error = MPI_Barrier(copy);
          printf("%d\\n", error + MPI_Finalize());
        }
        int main(void) { return atexit(Leave) + MPI_Init(0, 0); }"""
    )
    program = mpi.compile_c(tmp_path / "late.c", tmp_path / "late")
    assert captured(*mpi.mpirun(2, program)) == "0\n0\n"
    assert ["before MPI_Finalize" in note["MPI"] for note in notes(out)] == [True, True]


@pytest.mark.skipif(not shutil.which("gfortran"), reason="gfortran is not installed")
@pytest.mark.parametrize("module", ["mpi", "mpi_f08"])
def test_fortran_runs_and_is_noted(captured, build_dir, tmp_path, out, cli, module):
    mpi.hooks(build_dir)
    (tmp_path / "program.f90").write_text(
        f"""use {module}
            integer :: error, total
            call MPI_Init(error)
            call MPI_Allreduce(1, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
            print '(i0)', total
            call MPI_Finalize(error)
            end"""
    )
    call("mpifort.openmpi", "program.f90", "-o", "program", cwd=tmp_path)
    assert captured(*mpi.mpirun(2, tmp_path / "program")) == "2\n2\n"
    assert [list(note) for note in notes(out)] == [["unseen MPI Fortran calls"]] * 2
    report = " ".join(cli("report", out)[1].split())
    assert report.startswith("inconclusive:")
    assert "their calls cannot be seen" in report
