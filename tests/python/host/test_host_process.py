"""The library never harms its host: each case is a process of its own."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import time

import pytest

import rankscope


def execute(*command, status=0, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("RANKSCOPE_")}
    environment |= {f"RANKSCOPE_{name.upper()}": str(value) for name, value in variables.items()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    if done.returncode == 77:
        pytest.skip("seccomp is not allowed here")
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture
def imported(tmp_path, cli):
    """Imports the message files in `sink`, and opens the run."""

    def load():
        status, _, errors = cli("import", tmp_path / "sink", "--out", tmp_path / "run")
        assert status == 0, errors
        return rankscope.open_run(tmp_path / "run")

    return load


@pytest.fixture
def recorded(tmp_path, program, imported):
    """Runs a program into a file sink. It must be silent, and every source must add up."""

    def run(name, *arguments, status=0):
        endpoint = f"file://{tmp_path}/sink"
        done = execute(program(name), *arguments, status=status, endpoint=endpoint, exit_ms=60000)
        assert done.stderr == ""
        result = imported()
        for source in result.status().sources:
            assert source.state == "closed"
            assert source.recorded == source.stored + sum(source.dropped.values())
        return result, done.stdout

    return run


def pairs(run, query):
    return dict(zip(*run.sql(query).to_pydict().values(), strict=True))


def span_counts(run):
    return pairs(run, "select name, count(*) from spans group by name")


@contextlib.contextmanager
def dead_end(listening):
    """A port of ours that refuses connections, or accepts them and never answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listening:
            held.listen(2048)
        yield f"tcp://127.0.0.1:{held.getsockname()[1]}"


def test_a_forked_child_repeats_nothing_and_may_record_for_itself(recorded):
    run, stdout = recorded("host_lifecycle", "fork")
    counts = span_counts(run)
    assert counts.pop("load") > 0
    assert counts == {"across the fork": 30, "before the fork": 300, "child": 150}
    assert pairs(run, "select status, count(*) from operations group by 1") == {"ok": 30}
    assert pairs(run, "select role, count(*) from sources group by 1") == {"worker": 1, "child": 15}
    assert pairs(
        run, "select value, count(distinct source) from counters where value > 0 group by 1"
    ) == {5: 1, 1: 15}
    assert stdout == ""


@pytest.mark.parametrize("case, spans", [("fork-and-return", 20), ("fork", 150)])
def test_a_child_leaves_the_parents_socket_alone(tmp_path, program, cli, case, spans):
    status, _, errors = cli("run", "--out", tmp_path / "run", "--", program("host_lifecycle"), case)
    assert status == 0, errors
    run = rankscope.open_run(tmp_path / "run")
    assert span_counts(run)["child" if case == "fork" else "parent"] == spans
    assert {source.state for source in run.status().sources} == {"closed"}


@pytest.mark.parametrize("case", ["exit", "quick-exit"])
def test_exit_from_any_thread_delivers_and_marks_what_was_open(recorded, case):
    run, _ = recorded("host_lifecycle", case, status=3)
    assert span_counts(run)["leaver"] == 10
    assert pairs(run, "select name, status from spans where name = 'main'") == {
        "main": "unfinished"
    }


def test_timers_work_in_static_constructors_and_destructors(recorded):
    run, _ = recorded("host_static_objects")
    assert span_counts(run) == {"inside": 2, "main": 1}


def test_ten_thousand_short_threads_share_a_few_rings(recorded):
    run, rings = recorded("host_lifecycle", "short-threads")
    assert span_counts(run) == {"short": 10_000, "thread_local destructor": 10_000}
    assert int(rings) <= 16


@pytest.mark.parametrize(
    "plugin, fate", [("host_plugin", "unloaded"), ("host_plugin_static", "kept")]
)
def test_a_plugin_that_recorded_can_be_closed(recorded, build_dir, plugin, fate):
    run, stdout = recorded("host_loader", build_dir / "lib" / f"lib{plugin}.so")
    assert stdout.strip() == fate
    assert span_counts(run) == {"a literal in the plugin": 1}


@pytest.mark.parametrize("first", ["host", "plugin"])
def test_a_plugin_shares_its_hosts_recorder_and_outlasts_it(recorded, build_dir, first):
    run, _ = recorded("host_with_plugin", build_dir / "lib/libhost_plugin.so", first)
    assert run.row_count("sources") == 1
    assert span_counts(run) == {"a literal in the plugin": 2, "in the host": 1}


@pytest.mark.parametrize("first", ["host", "plugin"])
def test_a_second_copy_of_the_library_is_warned_of(program, build_dir, tmp_path, imported, first):
    plugin = build_dir / "lib/libhost_plugin_static.so"
    done = execute(program("host_with_plugin"), plugin, first, endpoint=f"file://{tmp_path}/sink")
    warning = rf"2 copies of the library, in .*librankscope\.so\.0 and {re.escape(str(plugin))}"
    assert re.search(warning, done.stderr)
    assert re.search(warning, str(imported().table("sources")["notes"].to_pylist()))


def test_two_copies_that_record_nothing_are_silent(program, build_dir):
    plugin = build_dir / "lib/libhost_plugin_static.so"
    assert execute(program("host_with_plugin"), plugin, "host").stderr == ""


def test_stepping_the_wall_clock_changes_no_row(recorded):
    run, _ = recorded("host_lifecycle", "clock-step")
    across, after = run.sql("select * from spans order by name").to_pylist()
    assert 19e6 < across["duration_ns"] < 600e9
    assert 0 <= after["start_ns"] - across["start_ns"] - across["duration_ns"] < 600e9


def test_a_long_recording_goes_on_in_a_second_file(recorded, tmp_path):
    run, _ = recorded("host_lifecycle", "long")
    assert len(list(tmp_path.glob("sink/*.rankscope"))) == 2
    assert run.status().recorded == run.row_count("spans") == 5_400_000
    shutil.rmtree(tmp_path)


def test_names_past_the_limit_become_one_counted_name(recorded):
    run, _ = recorded("host_lifecycle", "names")
    counts = span_counts(run)
    assert counts.pop("(overflow)") == 100
    assert len(counts) == 65_536
    assert "100 more" in run.status().sources[0].notes["names"]


@pytest.mark.parametrize("case", ["throwing-sink", "blocking-sink"])
def test_a_bad_sink_neither_holds_the_host_nor_loses_rows(tmp_path, program, imported, case):
    done = execute(program("host_lifecycle"), case, spool=tmp_path / "sink", exit_ms=200)
    assert "1000 of 1000 rows were not confirmed" in done.stderr
    assert done.stderr.count("the database is down") == (case == "throwing-sink")
    assert done.stdout == ""
    assert span_counts(imported()) == {"row": 1000}


@pytest.mark.parametrize("listening", [False, True], ids=["absent", "frozen"])
def test_a_thousand_starts_and_stops_without_a_collector(program, listening):
    with dead_end(listening) as endpoint:
        done = execute(program("host_lifecycle"), "restarts", endpoint=endpoint, exit_ms=8)
    assert done.stderr.count("not confirmed") == 1


def test_exit_does_not_wait_for_a_collector_that_refuses(program):
    with dead_end(listening=False) as endpoint:
        # Waiting out this deadline would outlast the test's own.
        done = execute(program("host_static_objects"), endpoint=endpoint, exit_ms=3_600_000)
    assert "set RANKSCOPE_SPOOL" in done.stderr


def test_exit_gives_up_on_a_frozen_collector_at_its_deadline(program):
    with dead_end(listening=True) as endpoint:
        start = time.monotonic()
        execute(program("host_static_objects"), endpoint=endpoint, exit_ms=1000)
    assert 0.5 < time.monotonic() - start < 10  # The upper end is slack for a busy machine.


def test_ten_million_scopes_with_no_collector_stay_in_bounds(tmp_path, program, imported):
    with dead_end(listening=False) as endpoint:
        done = execute(
            program("host_footprint"), "ten-million", endpoint=endpoint, spool=tmp_path / "sink"
        )
    buffer_kb, ring_kb, asked_ahead_kb, code_and_stacks_kb = 16 << 10, 8 << 10, 1 << 10, 4 << 10
    assert int(done.stdout) < buffer_kb + ring_kb + asked_ahead_kb + code_and_stacks_kb
    for _ in range(2):  # The second import adds nothing.
        run = imported()
        (source,) = run.status().sources
        assert source.recorded == 10_000_000 == source.stored + sum(source.dropped.values())
        assert "buffer_full" in source.dropped
        assert set(source.dropped) <= {"buffer_full", "ring_full"}
        assert span_counts(run) == {"row": source.stored}
        assert source.stored > 250_000


def test_closed_standard_descriptors_do_not_become_ours(recorded):
    run, _ = recorded("host_footprint", "closed-descriptors")
    assert span_counts(run) == {"row": 1}


@pytest.mark.parametrize(
    "case, warning",
    [
        ("few-descriptors", "Too many open files"),
        ("small-files", "the spool failed"),
        ("full-stderr", ""),
    ],
)
def test_a_host_short_of_resources_ends_well(tmp_path, program, case, warning):
    with dead_end(listening=False) as endpoint:
        done = execute(program("host_footprint"), case, endpoint=endpoint, spool=tmp_path)
    assert warning in done.stderr
    assert list(tmp_path.glob("*.rankscope")) or case == "few-descriptors"


def test_unconfigured_it_takes_nothing(tmp_path, program, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = execute(program("host_footprint"), "unconfigured", spool="spool")
    assert (done.stdout, done.stderr, os.listdir()) == ("", "", [])


def test_it_takes_no_signal_and_handles_none(tmp_path, program, cli):
    command = (program("host_footprint"), "signals")
    status, _, errors = cli("run", "--out", tmp_path / "run", "--", *command)
    assert status == 0, errors


def test_recording_neither_allocates_nor_makes_a_system_call(tmp_path, program):
    done = execute(program("host_quiet_path"), endpoint=f"file://{tmp_path}", exit_ms=60000)
    allocations, system_calls, provoked_allocations, provoked_calls = map(int, done.stdout.split())
    assert (allocations, system_calls) == (0, 0)
    assert provoked_allocations > 0
    assert provoked_calls > 0


def test_the_libraries_export_only_their_own_symbols_and_need_little(build_dir):
    libraries = list((build_dir / "lib").glob("librankscope*.so.0"))
    assert libraries
    for library in libraries:
        symbols = execute("nm", "-DC", "--defined-only", "-j", library).stdout.splitlines()
        ours = r"((vtable|typeinfo|typeinfo name) for |bool )?rankscope(::|_)"
        assert symbols
        assert [symbol for symbol in symbols if not re.match(ours, symbol)] == []
        needed = re.findall(r"NEEDED +([\w+-]+)", execute("objdump", "-p", library).stdout)
        allowed = {"libzmq", "librankscope", "librankscope_cuda", "libnccl"}
        allowed |= {"libstdc++", "libgcc_s", "libm", "libc", "libdl", "libpthread"}
        assert {name for name in needed if not name.startswith("ld-")} <= allowed
