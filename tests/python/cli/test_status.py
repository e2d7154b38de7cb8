import json

from rankscope.store.job_notes import ENDED_BADLY, INTERRUPTED, JobNote
from rankscope.store.writer import RunWriter
from support import wire
from support.runs import source_of, write_run


def test_json_accounts_for_every_row(tmp_path, cli):
    write_run(
        tmp_path,
        spans=[{"rank": 0}] * 3 + [{"rank": 1}],
        sources=[
            {"ranks": [0], "pid": 7, "recorded": 5, "dropped": {"ring_full": 2}},
            {"ranks": [1], "state": "running", "recorded": 9, "elsewhere": 2},
        ],
    )
    code, out, err = cli("status", tmp_path, "--json")
    assert (code, err) == (0, "")
    status = json.loads(out)
    totals = ("recorded", "stored", "dropped", "unconfirmed", "elsewhere", "rejected_messages")
    assert [status[key] for key in totals] == [14, 4, 2, 6, 2, 0]
    first, second = status["sources"]
    assert (
        first.items()
        >= {
            "source": source_of(0),
            "host": "node0",
            "pid": 7,
            "role": "worker",
            "ranks": [0],
            "state": "closed",
            "recorded": 5,
            "stored": 3,
            "dropped": {"ring_full": 2},
            "tail_unknown": False,
        }.items()
    )
    assert (second["state"], second["tail_unknown"], second["pid"]) == ("silent", True, None)

    text = cli("status", tmp_path)[1]
    assert "14 rows recorded = 4 stored + 2 dropped (ring_full 2) + 6 unconfirmed + 2 " in text
    assert "rank 1: silent; its tail is unknown" in text


def test_a_large_job_lists_its_troubled_sources_first(tmp_path, cli):
    notes = {"gpu": "no driver"}
    sources = [{"ranks": [rank], "host": f"n{rank}", "notes": notes} for rank in range(200)]
    sources[150]["state"] = "silent"
    sources[170]["dropped"] = {"buffer_full": 1}
    text = cli("status", write_run(tmp_path, sources=sources))[1]
    assert "n150" in text and "n170" in text and "n199" not in text
    assert "200 sources: gpu: no driver" in text and len(text.splitlines()) < 45
    assert "n199" in cli("status", tmp_path, "--all")[1]


def test_users_text_stays_text(tmp_path, cli):
    hostile = "[red]\x1b]0;x\x07\x9b\n\u202e:smile:"
    fields = dict.fromkeys(("host", "role", "program"), hostile)
    fields |= {"dropped": {hostile: 1}, "notes": {"a": hostile}}
    write_run(tmp_path, sources=[fields])
    for flags in ([], ["--json"]):
        text = cli("status", tmp_path, *flags)[1]
        assert text.replace("\n", "").isprintable() and "[red]" in text and ":smile:" in text
    assert json.loads(text)["sources"][0]["host"] == hostile


def test_an_empty_run_says_what_to_check(tmp_path, cli):
    assert "RANKSCOPE_ENDPOINT" in cli("status", write_run(tmp_path))[1]


def test_it_tells_when_and_how_each_process_ended(tmp_path, cli):
    died, left = "00000000000000a1", "00000000000000a2"
    files = {
        died: [
            wire.heartbeat(),
            wire.steps(1),
            wire.goodbye(2, died=True, ended_ns=2 * 10**18, signal="SIGSEGV"),
        ],
        left: [
            wire.heartbeat(source=left),
            wire.goodbye(1, left),
            wire.heartbeat(source=left, ended_ns=10**18, exit_code=3),
            wire.heartbeat(source=left),
        ],
    }
    for name, messages in files.items():
        (tmp_path / f"{name}.rankscope").write_bytes(wire.message_file(messages))
    run = tmp_path / "run"
    assert cli("import", *tmp_path.glob("*.rankscope"), "--out", run)[0] == 0
    sources = json.loads(cli("status", run, "--json")[1])["sources"]
    keys = ("state", "ended_ns", "exit_code", "signal", "tail_unknown")
    assert {s["source"]: [s[key] for key in keys] for s in sources} == {
        died: ["died", 2 * 10**18, None, "SIGSEGV", False],
        left: ["closed", 10**18, 3, None, False],
    }
    text = cli("status", run)[1]
    assert "1 closed, 1 died" in text
    assert text.index("exited with status 3 at 2001-") < text.index("ended by SIGSEGV at 2033-")


def test_an_id_is_shown_only_where_nothing_else_tells_sources_apart(tmp_path, cli):
    agent = {"role": "agent", "program": "reshard", "exit_code": 1}
    sources = [
        agent | {"source": "a" * 16, "pid": 7},
        agent | {"source": "b" * 16, "pid": 8, "notes": {"gpu": "no driver"}},
        agent | {"source": "d" * 16, "pid": 9, "ranks": [0]},
    ]
    lines = cli("status", write_run(tmp_path / "apart", sources=sources))[1].splitlines()
    assert lines[3].split()[:6] == ["role", "program", "ranks", "host", "pid", "state"]
    assert ["agent", "reshard", "-", "node0", "7", "closed", "0", "0", "0"] in map(str.split, lines)
    assert set(lines[-4:]) == {
        "agent (reshard, pid 7 on node0): exited with status 1.",
        "agent (reshard, pid 8 on node0): exited with status 1.",
        "agent (reshard, pid 8 on node0): gpu: no driver",
        "rank 0: exited with status 1.",
    }

    sources.append(sources[0] | {"source": "e" * 16})
    sources.append(sources[2] | {"source": "f" * 16, "pid": 10, "attempt": 1})
    text = cli("status", write_run(tmp_path / "alike", sources=sources))[1]
    assert [text.count(letter * 16) for letter in "abdef"] == [2, 0, 0, 2, 0]
    assert f"agent (reshard, pid 7 on node0, id {'e' * 16}): exited" in text
    assert "rank 0 (agent, reshard, pid 10 on node0): exited" in text


def test_every_time_is_local_and_to_the_millisecond(tmp_path, cli, two_hours_east):
    at_ns = 10**18 + 352_000_000
    sources = [
        {"ranks": [0], "exit_code": 1, "ended_ns": at_ns},
        {"ranks": [1], "state": "silent", "last_heard_ns": at_ns},
    ]
    with RunWriter(write_run(tmp_path, sources=sources), sync=False) as writer:
        writer.notes[ENDED_BADLY] = str(JobNote("status 1", at_ns))
        writer.notes[INTERRUPTED] = str(JobNote("SIGINT", at_ns))
    when = "2001-09-09 03:46:40.352"
    assert cli("status", tmp_path)[1].splitlines()[-4:] == [
        f"rank 0: exited with status 1 at {when}.",
        f"rank 1: silent since {when}; its tail is unknown.",
        f"job ended: status 1 at {when}",
        f"job interrupted: SIGINT at {when}",
    ]
    notes = json.loads(cli("status", tmp_path, "--json")[1])["notes"]
    assert notes[ENDED_BADLY] == "status 1 at 2001-09-09 01:46:40.352000+00:00"
