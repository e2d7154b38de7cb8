"""The totals of `/metrics` are the same from digests as from the rows."""

import pytest

from rankscope import open_run
from rankscope.analysis.metrics.in_parts import totals_in_parts
from rankscope.analysis.metrics.totals import totals_of
from rankscope.engine import plan
from support.runs import write_run
from support.synthetic_job import START_NS, write_job


def plain(totals):
    fields = ("counts", "total_ns", "bytes", "sized", "failures")
    histograms = {
        (table, labels, field): getattr(found, field)[slot].tolist()
        for table, found in totals.histograms.items()
        for labels, slot in found.slots.items()
        for field in fields
    }
    return histograms, totals.counters, totals.readings


@pytest.mark.parametrize("part_rows", [500, 10**6])
def test_totals(out, monkeypatch, part_rows):
    monkeypatch.setenv("RANKSCOPE_PART_ROWS", str(part_rows))
    write_job(out, ops=2)
    counter = {"rank": 9, "name": "tokens", "kind": "counter"}
    write_run(
        out,
        counters=[counter | {"time_ns": START_NS + n * 10**8, "value": n} for n in range(6)],
        spans=[{"rank": 9, "name": "save", "start_ns": START_NS, "status": "failed"}],
    )
    with open_run(out) as run:
        assert (len(plan(run)) > 1) == (part_rows == 500)
        expected = plain(totals_of(run))
        assert expected[1]["counter", "tokens"][0] == 5
        assert plain(totals_in_parts(run)) == expected
        assert plain(totals_in_parts(run)) == expected  # From those that were kept.
