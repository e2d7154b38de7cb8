import uuid

import pytest

from support.collecting import environment


@pytest.fixture
def plugin(build_dir):
    if not (build_dir / "lib/doubles/libnccl.so.2").exists():
        pytest.skip("built without NCCL")
    return build_dir / "lib/libnccl-profiler-rankscope.so"


@pytest.fixture
def start(plugin, program, processes):
    """Starts the ranks of nccl_job. Keywords are RANKSCOPE_ variables."""

    def start_ranks(case, endpoint, ranks=(0, 1, 2), *, launcher=True, **settings):
        name = f"/rankscope-double-{uuid.uuid4().hex}"
        size = 4 if ranks == ["all"] else len(ranks)
        return [
            processes.start(
                [program("nccl_job"), case, size, rank, name],
                environment(endpoint=endpoint, exit_ms=60_000, **settings)
                | {"NCCL_PROFILER_PLUGIN": str(plugin), "RANK": str(rank) if launcher else ""},
            )
            for rank in ranks
        ]

    return start_ranks


@pytest.fixture
def imported(cli, out, tmp_path):
    """`imported(start)` calls `start(endpoint)`, waits for what that gives, and makes the run."""

    def run(start_ranks):
        for rank in start_ranks(f"file://{tmp_path}/messages"):
            rank.finish()
        status, _, errors = cli("import", tmp_path / "messages", "--out", out)
        assert status == 0, errors
        return out

    return run


@pytest.fixture
def finished(start, imported):
    return lambda case, *args, **settings: imported(lambda to: start(case, to, *args, **settings))
