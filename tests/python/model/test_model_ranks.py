"""One rule says whose row a row is, in every analysis."""

import re

import pytest

from rankscope import open_run
from rankscope.analysis.operation import operation_report
from rankscope.analysis.trace import select_events
from rankscope.model.job import load_job
from rankscope.model.query import records, select
from rankscope.model.relations import RELATIONS
from rankscope.store.schema import TABLES
from report.report_rows import MS, operation, span
from support.runs import source_of, write_run
from support.toolchain import ROOT
from why.why_scenes import Hang, findings

ODD = "it's odd"


def seat(source, rank, comm_rank):
    return {"source": source, "rank": rank, "comm_id": "1", "comm_rank": comm_rank, "comm_size": 9}


def test_python_and_sql_agree_on_whose_row_it_is(out):
    expected = {  # By source, the rank of a row with none, and of one with rank 2.
        "two": (2, 2),
        "tags a peer": (1, 1),
        "drives two": (None, None),
        "member without a rank": (None, None),
        ODD: (None, None),
        "helper": (None, 2),
    }
    seats = [seat("two", 2, 2), seat("tags a peer", 1, 1), seat("member without a rank", None, 0)]
    seats += [seat("drives two", 3, 3), seat("drives two", 4, 4)]
    spans = [{"source": s, "rank": r, "depth": r} for s in expected for r in (None, 2)]
    sources = [{"source": ODD, "role": "coordinator"}]
    with open_run(write_run(out, spans=spans, communicators=seats, sources=sources)) as run:
        query = "SELECT source, list(rank ORDER BY depth NULLS FIRST) AS ranks FROM model.spans"
        rows = records(run, f"{query} GROUP BY source")
        assert {row["source"]: tuple(row["ranks"]) for row in rows} == expected
        job = load_job(run)
        for source in job.processes:
            assert (job.party(source, None).rank, job.party(source, 2).rank) == expected[source]
        assert job.processes["drives two"].ranks == [3, 4]


def test_ranks_that_no_one_else_has_are_kept_whatever_the_role(out):
    spans = [span("work", MS, rank=rank) for rank in range(3)]
    sources = [{"ranks": [2], "role": "server"}]
    with open_run(write_run(out, spans=spans, sources=sources)) as run:
        assert select(run, "SELECT rank FROM model.spans")[0].to_pylist() == [0, 1, 2]


@pytest.mark.parametrize("role", ["coordinator", "worker"])
def test_a_coordinator_that_once_tagged_a_scope_is_blamed_as_itself(out, role):
    hang = Hang(4)
    hang.open(None, "compile", "plan", op="9")
    hang.open(None, "pass", "route", op="9")
    for rank in range(4):
        hang.open(rank, "operation", "reshard", op="9")
    hang.sources[None].update(ranks=[2], role=role)
    verdict = hang.judge(out)
    assert [(party.source, party.rank) for party in verdict.culprits] == [(source_of(None), None)]
    assert verdict.reason.startswith(f"The {role} (pid 100 on node0) has been in pass `route`")


def test_its_silence_is_not_that_ranks(out):
    hang = Hang(4, age=0)
    hang.open(None, "scope", "serve")
    hang.sources[None].update(ranks=[2])
    hang.fall_silent(None, ago=900)
    (silence,) = findings(hang.judge(out), "unknown_since")
    assert silence.ranks == [] and silence.text.startswith("The coordinator")


def test_it_does_not_report_for_that_rank_in_an_operation_or_a_trace(out):
    ours = {"op": "1", "source": source_of(None)}
    write_run(
        out,
        operations=[operation("1", 9 * MS)],
        participants=[{"op": "1", "participant": rank, "instructions": 1} for rank in (1, 2)],
        spans=[span("dispatch", MS, rank=2, **ours), span("work", MS, rank=1, op="1")],
        sources=[{"role": "coordinator"}, {"ranks": [2]}],
    )
    with open_run(out) as run:
        assert operation_report(run, "1").missing == [2]
        assert [p.name for p in select_events(run).processes] == ["coordinator", "rank 1"]


def test_the_manual_has_every_relation_and_the_columns_that_it_adds(out):
    manual = (ROOT / "docs/model.md").read_text()
    with open_run(write_run(out)) as run:
        for name, table in RELATIONS.items():
            added = set(select(run, f"FROM model.{name}").column_names)
            added -= {*TABLES[table].column_names, "source_key"}
            row = re.search(rf"^\| `model\.{name}` \| `{table}` \|(.*)", manual, re.M)
            assert added <= set(re.findall(r"`(\w+)`", row[1]) if row else ()), name
            assert row or name == table
