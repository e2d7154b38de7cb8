import json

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
    sources = [{"ranks": [rank], "notes": {"gpu": "no driver"}} for rank in range(200)]
    sources[150]["state"] = "silent"
    sources[170]["dropped"] = {"buffer_full": 1}
    text = cli("status", write_run(tmp_path, sources=sources))[1]
    assert source_of(150) in text and source_of(170) in text and source_of(199) not in text
    assert "200 sources: gpu: no driver" in text and len(text.splitlines()) < 45
    assert source_of(199) in cli("status", tmp_path, "--all")[1]


def test_users_text_stays_text(tmp_path, cli):
    hostile = "[red]\x1b]0;x\x07\x9b\n\u202e:smile:"
    fields = {"host": hostile, "role": hostile, "dropped": {hostile: 1}, "notes": {"a": hostile}}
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
