import json

import pytest

from rankscope.analysis.why.verdict import name_communicator
from support.runs import write_run
from why.why_scenes import Hang, lockstep, rank_two_by


@pytest.fixture
def why(cli):
    return lambda *arguments: cli("why", *arguments)


@pytest.fixture
def stalled(tmp_path):
    hang = Hang(4)
    hang.open(1, "scope", "[red]load\x1b[2J")
    hang.call([0, 2, 3])
    return hang.write(tmp_path / "stalled")


@pytest.fixture
def slow(tmp_path):
    return write_run(tmp_path / "slow", **lockstep(late=rank_two_by(50)))


def test_json_has_the_documented_shape(why, stalled):
    status, out, _ = why(stalled, "--json")
    answer = json.loads(out)
    assert status == 0
    assert list(answer) == [
        "verdict",
        "culprits",
        "waiting",
        "blocking",
        "reason",
        "evidence",
        "lost",
        "losses",
    ]
    assert answer["culprits"] == [{"source": "0000000000000001", "rank": 1, "role": "worker"}]
    assert answer["blocking"] == [
        {"comm": "world", "comm_id": "id-world", "seq": 7, "kind": "all_reduce"}
    ]
    assert {tuple(item) for item in answer["evidence"]} == {("finding", "text", "ranks", "data")}


def test_the_terminal_shows_users_text_as_text(why, stalled):
    _, out, _ = why(stalled)
    assert out.startswith("stalled: Rank 1 has been in scope `[red]load\\x1b[2J` for 33.0 s")
    assert "Waiting   ranks 0, 2-3\n" in out
    assert "\x1b" not in out


def test_the_only_loss_is_told_once(why, slow):
    out = why(slow)[1]
    assert out.count("than its peers") == 1
    assert "Pattern   steady_rank, throughout\n" in out


@pytest.mark.parametrize(
    ("label", "comm_id", "name"),
    [
        ("dp", "7", "`dp` (id 7)"),
        ("default_pg", "14534762323407592548", "`default_pg`"),
        ("split", "453766535277300", "`split` (id ..7300)"),
        ("world", "453766535277300#2", "`world` (id ..7300#2)"),
        (None, "453766535277300", "communicator 453766535277300"),
    ],
)
def test_a_long_id_is_shown_only_as_far_as_it_is_needed(label, comm_id, name):
    assert name_communicator(label, comm_id) == name


def test_check_fails_for_slow_and_stalled_only(why, stalled, slow):
    assert why(stalled, "--check")[0] == why(slow, "--check", "--json")[0] == 1
    assert why(slow)[0] == 0
    assert why(stalled, "--check", "--stalled-after", "1m")[0] == 0
    assert why(slow, "--check", "--min-lateness", "60ms")[0] == 0
    assert why(slow, "--check", "--min-lateness", "80%")[0] == 0
    assert why(slow, "--check", "--last", "300ms")[0] == 0


def test_an_empty_run(why, tmp_path):
    assert why(write_run(tmp_path))[:2] == (0, "inconclusive: No process has reported.\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--min-lateness", "5"], "neither a share"),
        (["--min-lateness", "0%"], "above 0"),
        (["--stalled-after", "0"], "more than 0"),
        (["--stalled-after", "soon"], "not a duration"),
        (["--attempt", "3"], "no attempt 3"),
    ],
)
def test_bad_arguments(why, slow, arguments, cause):
    status, out, err = why(slow, *arguments)
    assert (status, out) == (2, "")
    assert cause in err
