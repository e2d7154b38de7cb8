"""The collector's rules, checked with a publisher that breaks them on purpose."""

import random
import time

import pyarrow as pa
import pytest

from rankscope.collect import receiver
from rankscope.collect.collector import Collector
from rankscope.collect.submission import Submission
from support import wire
from support.collecting import query, status_of, wait_until
from support.wire import Publisher, goodbye, heartbeat, steps

OTHER = "00000000000000b2"


def stored_steps(folder):
    return [step for (step,) in query(folder, "SELECT step FROM spans")]


def test_rows_are_readable_once_acknowledged_and_stored_once(out):
    with Collector(out) as collector, Publisher(collector.endpoint) as publisher:
        publisher.send(steps(1), heartbeat(), steps(2), steps(1), steps(1), steps(3))
        publisher.wait_for_ack(1)
        assert stored_steps(out) == list(range(10))
        publisher.send(steps(2), steps(3), steps(2), goodbye(4), steps(5))
        publisher.wait_for_ack(4)
        assert stored_steps(out) == list(range(30))
        assert [source.state for source in status_of(out).sources] == ["closed"]
        assert publisher.window == 8 << 20


def test_a_resumed_folder_knows_what_it_holds_and_repairs_a_lost_acknowledgement(out):
    for messages, seq in ([heartbeat(), steps(1)], 1), ([heartbeat()], 1), ([steps(2)], 2):
        with Collector(out) as collector, Publisher(collector.endpoint) as publisher:
            publisher.send(*messages)
            publisher.wait_for_ack(seq)
    assert stored_steps(out) == list(range(20))


def test_rows_that_an_earlier_collector_took_are_elsewhere(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    for folder, messages, seq in (
        (first, [heartbeat(), steps(1), steps(2)], 2),
        (second, [heartbeat(oldest=3), steps(3), goodbye(4)], 4),
    ):
        with Collector(folder) as collector, Publisher(collector.endpoint) as publisher:
            publisher.send(*messages)
            publisher.wait_for_ack(seq)
    alone, both = status_of(second), status_of(first, second)
    assert (alone.recorded, alone.stored, alone.elsewhere, alone.unconfirmed) == (30, 10, 20, 0)
    assert (both.recorded, both.stored, both.elsewhere) == (30, 30, 0)


def test_bad_messages_are_counted_and_good_sources_go_on(out):
    header, payload = steps(1)
    noise = random.Random(1)
    bad = [
        [wire.TOPIC, header[:40], payload],
        [wire.TOPIC, header],
        [wire.TOPIC, header, payload, b"", b""],
        [wire.TOPIC, *heartbeat(source="c" * 16, process={"pid": "seven"})],
        [wire.TOPIC, b" " * (17 << 20), b""],
        [b"rankscope/2/acked/", header, payload],
        *([b"r" + noise.randbytes(30)] * noise.randint(1, 3) for _ in range(50)),
        *([wire.TOPIC, noise.randbytes(30), noise.randbytes(30)] for _ in range(50)),
    ]
    warnings = []
    with (
        Collector(out, warn=warnings.append) as collector,
        Publisher(collector.endpoint) as publisher,
    ):
        publisher.send(heartbeat())
        for seq, frames in enumerate(bad, start=1):
            publisher.send_frames(frames)
            publisher.send(steps(seq))
        publisher.wait_for_ack(len(bad))
    assert collector.stats().rejected == {"malformed": 104, "oversize": 1, "wrong_version": 1}
    assert len(warnings) == 3
    assert any("16 MiB" in warning for warning in warnings)
    status = status_of(out)
    assert (status.rejected_messages, len(status.sources)) == (len(bad), 1)
    assert stored_steps(out) == list(range(10 * len(bad)))


def test_a_batch_that_cannot_be_stored_uses_up_its_number_and_is_counted(out):
    huge = [{"name": "spans", "rows": 10, "fields": ",".join(f"p{n}:q999992" for n in range(14))}]
    messages = [
        (steps(1)[0], steps(1)[1][:-1]),
        steps(2, strings=[]),
        (steps(3, tables=huge)[0], bytes(140 * 124_999)),
        wire.batch(4, 30, [("later", "a:i16", [(1,)] * 10)]),
        steps(5),
        goodbye(6, dropped={"ring_full": 3}, recorded=53),
    ]
    with Collector(out) as collector, Publisher(collector.endpoint) as publisher:
        publisher.send(heartbeat(), *messages)
        publisher.wait_for_ack(6)
    status = status_of(out)
    assert status.dropped_by_reason == {"undecodable": 30, "unknown_table": 10, "ring_full": 3}
    assert (status.recorded, status.stored, status.unconfirmed) == (53, 10, 0)
    assert collector.stats().rejected == {"undecodable": 2, "oversize": 1}


def test_the_source_after_4096_is_refused_until_there_is_room(out, monkeypatch):
    monkeypatch.setattr(receiver, "_FORGET_AFTER_NS", 10**12)
    names = [f"{n + 1:016x}" for n in range(4096)]
    late, warnings = "f" * 16, []
    with (
        Collector(out, warn=warnings.append) as collector,
        Publisher(collector.endpoint) as publisher,
    ):
        publisher.send(*(heartbeat(source=name) for name in [*names, late]), steps(1, late))
        wait_until(lambda: collector.stats().rejected == {"too_many_sources": 1})
        assert "at most 4,096 live sources" in warnings[-1]

        publisher.send(goodbye(1, names[0]), heartbeat(source=late))
        publisher.read_until(lambda: publisher.subscriptions == 2)
        publisher.send(steps(1, late))
        publisher.wait_for_ack(1, late)
        assert publisher.window == 256 << 10


def test_each_heartbeat_replaces_only_its_own_sources_state(out):
    def open_scopes():
        return sorted(query(out, "SELECT source, name FROM pending"))

    def state(*names):
        return [("pending", "what:s16,name:s16", [("scope", name) for name in names])]

    with Collector(out) as collector, Publisher(collector.endpoint) as publisher:
        publisher.send(heartbeat(state=state("a", "b")), heartbeat(source=OTHER, state=state("c")))
        wait_until(lambda: open_scopes() == [(wire.SOURCE, "a"), (wire.SOURCE, "b"), (OTHER, "c")])
        publisher.send(heartbeat(notes={"nvml": "no driver"}))
        wait_until(lambda: open_scopes() == [(OTHER, "c")])
    notes = {source.source: source.notes for source in status_of(out).sources}
    assert notes == {wire.SOURCE: {"nvml": "no driver"}, OTHER: {}}


def test_a_sources_clock_offset_lies_within_the_bound(out):
    with Collector(out) as collector, Publisher(collector.endpoint) as publisher:
        offset_ns = 2 * 10**9
        ahead = {"time_ns": collector.now_ns() + offset_ns, "clock_max_ns": offset_ns + 1000}
        publisher.send(heartbeat(**ahead))
        rows = wait_until(lambda: query(out, "SELECT host, offset_ns, bound_ns FROM clocks"))
    [(host, found_ns, bound_ns)] = rows
    assert host == "n01"
    assert abs(found_ns - offset_ns) <= bound_ns


def test_the_hook_sees_committed_rows_and_cannot_stop_collection(out):
    seen, warnings = [], []

    def hook(table, rows):
        seen.append((table, rows["step"].to_pylist(), stored_steps(out)[-1]))
        raise ValueError("a bug in the hook")

    with (
        Collector(out, on_commit=hook, warn=warnings.append) as collector,
        Publisher(collector.endpoint) as publisher,
    ):
        publisher.send(heartbeat())
        for seq in (1, 2):
            publisher.send(steps(seq))
            publisher.wait_for_ack(seq)
    assert seen == [("spans", list(range(10)), 9), ("spans", list(range(10, 20)), 19)]
    assert ["a bug in the hook" in warning for warning in warnings] == [True]


@pytest.mark.parametrize(("answered", "state"), [(True, "closed"), (False, "silent")])
def test_submitted_rows_belong_to_a_scraped_source(out, answered, state):
    readings = pa.table({"time_ns": [time.time_ns()], "power_w": [71.5]})
    with Collector(out) as collector:
        collector.submit(Submission(OTHER, "n02", "dcgm", rows={"gpu": readings}))
        collector.submit(Submission(OTHER, "n02", "dcgm", notes={"a": "b"}, answered=answered))
    assert query(out, "SELECT source, host, power_w FROM gpu") == [(OTHER, "n02", 71.5)]
    [source] = status_of(out).sources
    assert (source.kind, source.state, source.notes) == ("scrape", state, {"a": "b"})
    assert source.recorded == source.stored == 1
