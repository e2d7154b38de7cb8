"""Long commands show progress on a terminal, and nowhere else."""

import io

import pytest

from support.synthetic_job import write_job


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("command", "stage"),
    [
        ("why RUN", " parts"),
        ("report RUN", " parts"),
        ("diff RUN RUN", " parts"),
        ("compact RUN", "Compacting"),
        ("export RUN --parquet NEW", "Parquet"),
    ],
)
def test_a_bar_is_drawn_only_on_a_terminal(cli, tmp_path, monkeypatch, command, stage):
    def call(name):
        paths = {"RUN": write_job(tmp_path / name, ops=1, steps=10), "NEW": tmp_path / f"{name}2"}
        return cli(*(paths.get(word, word) for word in command.split()))

    monkeypatch.setenv("RANKSCOPE_PART_ROWS", "330")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert call("piped")[::2] == (0, "")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    status, answer, _ = call("shown")
    assert (status, stage in terminal.getvalue(), stage in answer) == (0, True, False)
