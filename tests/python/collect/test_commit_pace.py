import pytest

from rankscope.collect.pace import CommitPace

MS = 1_000_000


@pytest.mark.parametrize(
    ("took_ms", "sources", "failed", "has_changes", "is_quiet", "due_ms"),
    [
        pytest.param(2, 4, False, True, True, 10, id="a small job is acknowledged soon"),
        pytest.param(2, 1024, False, True, True, 256, id="a large one less often"),
        pytest.param(2, 4096, False, True, True, 900, id="but within a second"),
        pytest.param(2, 4, False, False, True, 900, id="idle"),
        pytest.param(2, 4, True, True, True, 900, id="a full disk"),
        pytest.param(300, 4, False, True, False, 600, id="a slow disk leaves time to receive"),
        pytest.param(300, 4, False, True, True, 10, id="unless nothing is waiting"),
    ],
)
def test_the_next_commit(took_ms, sources, failed, has_changes, is_quiet, due_ms):
    pace = CommitPace()
    pace.note_commit(0, took_ms * MS, sources, failed=failed)
    assert pace.due_ns(has_changes, is_quiet=is_quiet) == due_ms * MS
