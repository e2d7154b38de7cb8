"""The run folder: what its views add to a query, and what a commit costs as sources pile up.

The query is a group-by with p50 and p99 over spans, in CPU time, beside DuckDB's own `read_csv` of
the same files. The commits are of 1,024 live sources that have each sent rows, without `fsync`.
Compaction is of a simulated job of 64 ranks, with as many collectives as spans.
"""

import sys
import tempfile
import time
from pathlib import Path

import duckdb
import harness
import numpy as np
import pyarrow as pa

from rankscope import open_run
from rankscope.store.compaction.folder import compact, to_compact
from rankscope.store.writer import RunWriter

sys.path.insert(0, str(harness.ROOT / "tests" / "python"))
from support.synthetic_job import write_job

QUERY = "SELECT name, count(*), quantile_cont(duration_ns, [0.5, 0.99]) FROM {} GROUP BY name"
LIVE_SOURCES = 1024


def spans(rows):
    numbers = np.arange(rows)

    def words(pattern, count):
        names = [pattern.format(number) for number in range(count)]
        return pa.DictionaryArray.from_arrays((numbers % count).astype(np.int32), names)

    return pa.table(
        {
            "source": words("{:016x}", LIVE_SOURCES),
            "rank": numbers % LIVE_SOURCES,
            "name": words("layer_{}", 50),
            "start_ns": time.time_ns() + numbers * 1000,
            "duration_ns": np.random.default_rng(0).integers(100, 10**6, rows),
            "timer": words("host", 1),
            "status": words("ok", 1),
        }
    )


def cpu_time(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def queries(folder, batches, rounds):
    def through_views():
        with open_run(folder) as run:
            run.sql(QUERY.format("spans"))

    def directly():
        with duckdb.connect() as database:
            database.sql(QUERY.format(f"read_csv('{folder}/spans*.csv')")).fetchall()

    def compare(what):
        times = harness.interleave(
            rounds, ours=lambda: cpu_time(through_views), theirs=lambda: cpu_time(directly)
        )
        harness.row(
            f"A query through `open_run`, {what}",
            f"{times['ours'].over(times['theirs'])} times `read_csv`",
            delivered=f"{batches * batch.num_rows:,} rows",
        )

    batch = spans(100_000)
    with RunWriter(folder, sync=False) as writer:
        for _ in range(batches):
            writer.append("spans", batch)
            writer.commit()
        compare("live folder")
    compare("finished folder")


def commits(folder, closed_sources, rounds):
    batch = spans(LIVE_SOURCES)
    with RunWriter(folder / "a", sync=False) as fresh, RunWriter(folder / "b", sync=False) as old:
        for number in range(closed_sources):
            old.source(f"closed{number}").state = "closed"
        old.commit()

        def commit(writer):
            writer.append("spans", batch)
            return cpu_time(writer.commit) * 1000

        times = harness.interleave(rounds, fresh=lambda: commit(fresh), old=lambda: commit(old))
    harness.row("A commit with 1,024 live sources", f"{times['fresh']} ms")
    harness.row(
        f"The same beside {closed_sources:,} closed sources",
        f"{times['old'].over(times['fresh'])} times as long",
    )


def compaction(folder, ops):
    def size():
        return sum(path.stat().st_size for path in folder.rglob("*"))

    write_job(folder, ranks=64, ops=ops, steps=200)
    files, before = to_compact(folder), size()
    rows = sum(entry.rows for entry in files)
    seconds = cpu_time(lambda: compact(folder, files))
    harness.row(
        "A compacted run",
        f"{size() / before:.1%} of the CSV's bytes: {size() / rows:.0f} a row for"
        f" {before / rows:.0f}, at {rows / seconds / 1e6:.1f} million rows a CPU-second",
        "at most 20%",
        size() <= before / 5,
        f"{rows:,} rows",
    )


def main():
    quick = harness.arguments(__doc__).quick
    with tempfile.TemporaryDirectory() as scratch:
        queries(Path(scratch) / "query", *((1, 1) if quick else (40, 5)))
        commits(Path(scratch), *((500, 3) if quick else (10_000, 21)))
        compaction(Path(scratch) / "compact", 1 if quick else 80)


if __name__ == "__main__":
    main()
