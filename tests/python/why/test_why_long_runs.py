"""Looking for a hang or a crash reads as much after days as after hours, and finds the same."""

import re

import pytest
from why_scenes import NOW, SECOND, Hang, findings, ranks

from rankscope import open_run
from rankscope.analysis.why import diagnose, find_trouble
from rankscope.model import windows
from rankscope.store.run import Run
from rankscope.store.writer import RunWriter
from rankscope.views.terminal import console
from rankscope.views.why import render
from support.large_hang import write_hang
from support.runs import fill, source_of

EVERY_S = 4  # A rank records a row of a table this often.
SHORT_S, LONG_S = 2_000, 8_000


@pytest.fixture
def rows_read(monkeypatch):
    """For each query of the calls or spans, the rows of the pieces that it had to open."""
    counts, sql = [], Run.sql

    def counted(run, query, params=None):
        tables = set(re.findall(r"FROM (spans|collectives)\b", query))
        counts.extend(piece.rows for piece in run.pieces() if piece.table in tables)
        return sql(run, query, params)

    monkeypatch.setattr(Run, "sql", counted)
    monkeypatch.setattr(windows, "_ROWS", 150)
    return counts


def ago(seconds):
    return NOW - int(seconds * SECOND)


def every(first_s, last_s, who, **cells):
    """Rows from so many seconds ago until so many, numbered from 1."""
    return [
        {"rank": rank, "start_ns": ago(at), "duration_ns": SECOND, "status": "ok", "seq": n + 1}
        | {"step": n, "comm_rank": rank}
        | cells
        for n, at in enumerate(range(first_s, last_s, -EVERY_S))
        for rank in who
    ]


def calls(first_s, last_s, who, comm="world", size=4, **cells):
    seat = {"comm": comm, "comm_id": f"id-{comm}", "comm_size": size, "kind": "all_reduce"}
    return every(first_s, last_s, who, **seat | cells)


def spans(first_s, last_s, who, name, **cells):
    return every(first_s, last_s, who, name=name, depth=0, **cells)


def at_work(hang, *who):
    for rank in who:
        hang.sources[rank]["progress_ns"] = NOW


def unsent(length_s):
    """Rank 0 waits for a message that rank 1 never sent. Ranks 2 and 3 go on making calls."""
    hang = Hang(4, age=length_s)
    sends = calls(2 * length_s, length_s, [1], kind="send", peer=0)
    hang.call([0], "recv", seq=len(sends) + 1, peer=1, blocked=1)
    hang.open(1, "scope", "read")
    at_work(hang, 2, 3)
    return hang, sends + calls(2 * length_s, 0, [2, 3], "pair"), [], ("stalled", [1])


def aborted(length_s):
    """A watchdog ended three ranks' call, long ago. A thread of the fourth still ticks."""
    hang = Hang(4, age=length_s)
    rows = calls(2 * length_s, length_s + 600, range(4))
    seq = rows[-1]["seq"] + 1
    failed = {"seq": seq, "status": "aborted", "duration_ns": 600 * SECOND}
    rows += calls(length_s + 600, length_s + 599, [0, 1, 3], **failed)
    for rank in (0, 1, 3):
        hang.enqueued["world", rank] = seq
        hang.fall_silent(rank, length_s)
        hang.sources[rank] |= {"state": "died", "signal": "SIGABRT", "ended_ns": ago(length_s - 1)}
    hang.open(2, "scope", "read", age=length_s + 600)
    at_work(hang, 2)
    return hang, rows, spans(2 * length_s, 0, [2], "tick", thread=9), ("stalled", [2])


def crashed(length_s):
    """Rank 3 raised long ago, and the others have worked on without it."""
    hang = Hang(4, age=0)
    hang.fall_silent(3, length_s)
    hang.sources[3] |= {"state": "closed", "exit_code": 1, "ended_ns": ago(length_s)}
    rows = spans(2 * length_s, length_s + 2, [3], "work") + spans(2 * length_s, 0, range(3), "work")
    rows += spans(length_s + 1, length_s, [3], "decode", status="threw")
    return hang, calls(2 * length_s, 0, range(3), "three"), rows, ("failed", [3])


def paused(length_s):
    """Rank 0 has been saving for as long as the others have waited."""
    hang = Hang(4, age=length_s)
    hang.call([1, 2, 3], blocked=1)
    at_work(hang, 0)
    rows = spans(length_s, 0, [0], "save", thread=101)
    return hang, calls(2 * length_s, length_s, range(4)), rows, None


def stopped_stepping(length_s):
    hang = Hang(4, age=length_s)
    for rank in range(4):
        hang.open(rank, "scope", "load", step=10**6, thread=101 + rank)
    at_work(hang, 0)
    rows = spans(2 * length_s, length_s, range(4), "load")
    return hang, [], rows + spans(2 * length_s, 0, [0], "tick", thread=9), ("stalled", [])


def only_enqueued(length_s):
    """In light mode, ranks 0 and 1 ran 150 calls ahead of rank 2. Rank 3 goes on alone."""
    hang, light = Hang(4, age=length_s), {"timer": "enqueue", "duration_ns": None, "status": None}
    hang.members = {"world": [0, 1, 2]}
    rows = calls(2 * length_s, length_s, [0, 1], size=3, **light)
    behind = calls(2 * length_s, length_s + 150 * EVERY_S, [2], size=3, **light)
    for rank, last in ((0, rows[-1]), (1, rows[-1]), (2, behind[-1])):
        hang.enqueued["world", rank] = last["seq"]
        hang.sources[rank]["notes"] = {"NCCL kernels": "not seen"}
    at_work(hang, 3)
    return hang, rows + behind + calls(2 * length_s, 0, [3], "own", **light), [], ("stalled", [2])


def write(path, hang, collectives, spans):
    """Written in the order of time, and in small files. Its collector has gone."""
    with RunWriter(path, sync=False, roll_bytes=8_000) as writer:
        for table, rows in (("collectives", collectives), ("spans", spans)):
            rows.sort(key=lambda row: row["start_ns"] + (row["duration_ns"] or 0))
            for first in range(0, len(rows), 100):
                some = [{"source": source_of(r["rank"]), **r} for r in rows[first : first + 100]]
                writer.append(table, some)
                writer.flush()
        fill(writer, state="running", **hang.tables())
    return path


@pytest.mark.parametrize(
    "scene", [unsent, aborted, crashed, paused, stopped_stepping, only_enqueued]
)
def test_the_same_is_read_and_found_however_long_ago_it_began(
    tmp_path, monkeypatch, rows_read, scene
):
    totals = []
    for length_s in (SHORT_S, LONG_S):
        *tables, expected = scene(length_s)
        with open_run(write(tmp_path / str(length_s), *tables)) as run:
            rows_read.clear()
            found = find_trouble(run)
            totals.append(sum(rows_read))
            assert (found and (found.verdict, ranks(found.culprits))) == expected
            with monkeypatch.context() as patch:
                patch.setattr(windows, "_ROWS", 10**9)
                assert found == find_trouble(run)
    assert 0 < totals[1] < 1.5 * totals[0], totals


def test_a_short_window_of_a_long_hang_still_shows_its_cause(tmp_path, rows_read):
    *tables, _ = only_enqueued(SHORT_S)
    with open_run(write(tmp_path, *tables), last_ns=30 * SECOND) as run:
        assert ranks(diagnose(run).culprits) == [2]


def test_a_window_says_that_an_earlier_mismatch_may_be_the_cause(tmp_path):
    hang = Hang(4, age=60)
    hang.call(range(4), seq=12)
    rows = calls(104, 60, range(4))
    rows[1]["kind"] = "broadcast"
    with open_run(write(tmp_path, hang, rows, [])) as run:
        whole = diagnose(run)
        with run.since(ago(70)) as window:
            late = diagnose(window)
    assert ranks(whole.culprits) == [1] and not findings(whole, "recent_only")
    assert (late.verdict, late.culprits) == ("stalled", []) and findings(late, "recent_only")


def test_a_message_that_came_long_ago_is_not_held_against_its_sender(
    tmp_path, monkeypatch, rows_read
):
    """Rank 0 waits for two messages at once. Rank 1 sent its own midway, worked on and stopped."""
    monkeypatch.setenv("RANKSCOPE_PART_ROWS", "500")
    hang = Hang(4, age=SHORT_S)
    for peer in (1, 2):
        hang.call([0], "recv", seq=1, peer=peer, blocked=1)
    hang.sources[1]["progress_ns"] = ago(60)
    rows = calls(SHORT_S, 60, [1, 3], "pair")
    rows += calls(SHORT_S // 2, SHORT_S // 2 - 1, [1], kind="send", peer=0)
    with open_run(write(tmp_path, hang, rows, [])) as run:
        assert ranks(find_trouble(run).culprits) == [2]
        first = sum(rows_read)
        assert ranks(find_trouble(run).culprits) == [2]
    assert sum(rows_read) - first < 0.6 * first  # The parts' digests were kept.


def test_a_call_that_its_peers_gave_up_long_after_is_not_finished(tmp_path, rows_read):
    hang = Hang(4, age=SHORT_S)
    hang.call([0], seq=6)
    rows = calls(SHORT_S, 0, [1, 2, 3], "three")
    ended = {"seq": 6, "status": "failed", "duration_ns": SHORT_S // 2 * SECOND}
    rows += calls(SHORT_S, SHORT_S - 1, [1, 2, 3], **ended)
    at_work(hang, 1, 2, 3)
    with open_run(write(tmp_path, hang, rows, [])) as run:
        found = find_trouble(run)
    assert findings(found, "all_entered") and not found.culprits


@pytest.mark.parametrize("culprits", [[777], range(0, 1024, 16)])
def test_a_hang_among_many_folders_is_told_in_a_screenful(tmp_path, culprits):
    with open_run(*write_hang(tmp_path, 1024, 8, culprits, steps=2)) as run:
        found = diagnose(run)
    assert ranks(found.culprits) == list(culprits) and len(found.waiting) == 1024 - len(culprits)
    with (out := console()).capture() as printed:
        out.print(render(found))
    assert len(found.reason) < 120 and len(printed.get()) < 3000
