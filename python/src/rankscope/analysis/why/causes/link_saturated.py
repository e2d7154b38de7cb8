"""A link of a late rank's host was full."""

from __future__ import annotations

from collections import defaultdict

from rankscope.analysis.why.causes.inquiry import Inquiry, Reading
from rankscope.analysis.why.verdict import Evidence, Party, ranks_of

_SATURATED = 0.9
_OFTEN = 0.2


def find(inquiry: Inquiry) -> list[Reading]:
    run, job, parties = inquiry.run, inquiry.job, inquiry.parties
    if not run.row_count("nic"):
        return []
    hosts: dict[str | None, list[Party]] = defaultdict(list)
    for party in parties:
        process = job.process(party)
        hosts[process.host if process else None].append(party)
    rows = run.sql(
        f"""SELECT host, interface, avg((greatest(rx_bytes_per_s, tx_bytes_per_s)
                                         >= {_SATURATED} * link_bytes_per_s)::INTEGER) AS share
            FROM nic WHERE link_bytes_per_s > 0 AND kind IS DISTINCT FROM 'loopback'
            GROUP BY ALL HAVING share >= {_OFTEN} ORDER BY share DESC, host, interface"""
    ).to_pylist()
    return [
        Reading(
            Evidence(
                "link_saturated",
                f"Link `{row['interface']}` of {row['host']} ({job.names(hosts[row['host']])}) was"
                f" saturated, above {_SATURATED:.0%} of its speed, {row['share']:.0%} of the time.",
                ranks_of(hosts[row["host"]]),
                row,
            )
        )
        for row in rows
        if row["host"] in hosts
    ]
