"""What was built on an earlier release's headers runs on today's libraries."""

import json

import pytest

from support.collecting import environment, query, rankscope, status_of
from support.toolchain import ROOT, cached, exported

RELEASES = sorted((ROOT / "tests/fixtures").glob("release-*"))


@pytest.fixture(autouse=True)
def _shared(build_dir):
    if cached(build_dir, "RANKSCOPE_SHARED") != "ON":
        pytest.skip("built with static libraries")


def run(out, *command):
    done = rankscope("run", "--out", out, "--", *command, env=environment(exit_ms=30_000))
    assert done.returncode == 0, done.stderr
    status = status_of(out)
    assert (status.recorded, status.dropped) == (status.stored, 0)


@pytest.mark.parametrize("library", ["librankscope", "librankscope_cuda", "librankscope_nccl"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_public_symbol_is_still_exported(build_dir, release, library):
    if not (build_dir / f"lib/{library}.so").exists():
        pytest.skip(f"built without {library}")
    frozen = (release / f"{library}.txt").read_text().split()
    public = {symbol for symbol in frozen if "9rankscope8internal" not in symbol}
    assert public
    assert public - exported(build_dir / f"lib/{library}.so.0") == set()


def test_a_program_gets_its_rows(program, out, tmp_path, cli):
    run(out, program("old_program"), tmp_path / "messages")
    assert query(out, "SELECT name, depth, rank, op, step, status FROM spans ORDER BY name") == [
        ("inner", 1, 3, "7", 5, "failed"),
        ("outer", 0, 3, "7", 5, "ok"),
        ("zmq", 0, None, None, None, "ok"),
    ]
    ((*operation, attributes),) = query(
        out, "SELECT name, bytes, status, attributes FROM operations"
    )
    assert operation == ["reshard", 64, "aborted"]
    assert json.loads(attributes) == {
        "text": "a",
        "bool": True,
        "real": 0.5,
        "signed": -1,
        "unsigned": 2,
    }
    calls = "SELECT kind, seq, bytes, peer, dtype, status FROM collectives ORDER BY kind"
    assert query(out, calls) == [
        ("all_reduce", 1, 8, None, "int8", "ok"),
        ("barrier", 2, 0, None, None, "aborted"),
        ("send", 1, 16, 0, None, "failed"),
    ]
    members = "SELECT DISTINCT rank, origin, comm, comm_id, comm_rank, comm_size FROM collectives"
    assert query(out, members) == [(3, "route", "dp", "11", 1, 2)]
    counters = "SELECT name, max(value), max(errors) FROM counters GROUP BY name"
    assert set(query(out, counters)) >= {
        ("hits", 3, None),
        ("depth", 1.5, None),
        ("queue", None, 1),
    }
    compiles = "SELECT name, instructions, plan_hash, status, reason FROM compiles ORDER BY compile"
    assert query(out, compiles) == [
        ("plan", 7, "0000000000000abc", "ok", None),
        ("refused", None, None, "failed", None),
        ("own", None, None, "failed", None),
    ]
    passes = "SELECT path, ir_after FROM passes WHERE compile <> 2 ORDER BY compile, position"
    assert query(out, passes) == [
        ("lower", 3),
        ("double", 6),
        ("double/part", None),
        ("emit", None),
        ("hooked", 4),
    ]
    shares = "SELECT participant, instructions, label FROM participants ORDER BY participant"
    assert query(out, shares) == [(0, 6, None), (1, 1, None)]

    assert cli("import", tmp_path / "messages", "--out", tmp_path / "imported")[0] == 0
    assert query(tmp_path / "imported", "SELECT name FROM spans") == [("file",)]


def test_a_gpu_program_gets_its_rows_on_the_doubles(build_dir, program, out):
    if not (build_dir / "lib/librankscope_nccl.so").exists():
        pytest.skip("built without NCCL")
    run(out, program("old_gpu_program"))
    assert query(out, "SELECT name, timer, status FROM spans") == [
        ("kernel", "cuda_event", "failed")
    ]
    kinds = [
        "barrier",
        "all_reduce",
        "all_gather",
        "reduce_scatter",
        "broadcast",
        "broadcast",
        "reduce",
    ]
    calls = query(out, "SELECT seq, kind FROM collectives WHERE seq IS NOT NULL ORDER BY seq")
    assert calls in (
        list(enumerate(kinds, 1)),  # Before NCCL 2.28.
        list(enumerate([*kinds, "all_to_all", "gather", "scatter"], 1)),
    )
    assert query(out, "SELECT DISTINCT rank, comm, bytes, timer, status FROM collectives") == [
        (2, "dp", 4, "cuda_event", "ok")
    ]
    assert query(out, "SELECT kind, seq FROM group_calls ORDER BY kind") == [
        ("recv", 1),
        ("send", 1),
    ]
