"""A late rank's GPU was throttled."""

from __future__ import annotations

from rankscope.analysis.why.causes.inquiry import Inquiry, Reading
from rankscope.analysis.why.verdict import Evidence, ranks_of, sentence

_OFTEN = 0.2


def find(inquiry: Inquiry) -> list[Reading]:
    run, job, devices = inquiry.run, inquiry.job, inquiry.devices
    if not run.row_count("gpu") or not any(devices.values()):
        return []
    rows = run.sql(
        """SELECT device AS key, device, avg((throttle <> 'none')::INTEGER) AS share,
                  mode(throttle) FILTER (throttle <> 'none') AS reasons,
                  min(sm_clock_mhz) AS lowest_mhz,
                  (max(throttled_ns) - min(throttled_ns))
                      / nullif(max(time_ns) - min(time_ns), 0) AS counted_share
           FROM (SELECT *, unnest([uuid, partition]) AS device FROM gpu)
           WHERE device IS NOT NULL GROUP BY device"""
    ).to_pylist()
    by_key = {row["key"]: row for row in rows}
    evidence = []
    for party, key in devices.items():
        row = by_key.get(key)
        share = max(row["share"] or 0, row["counted_share"] or 0) if row else 0
        if row and share >= _OFTEN:
            words = f"{job.name(party)}'s GPU {row['device']} was throttled {share:.0%} of the time"
            words += f" ({row['reasons']})" if row["reasons"] else ""
            words += f", down to {row['lowest_mhz']:.0f} MHz" if row["lowest_mhz"] else ""
            data = {"device": row["device"], "share": share, "reasons": row["reasons"]}
            evidence.append(Evidence("gpu_throttled", sentence(words), ranks_of([party]), data))
    return [Reading(found, "its GPU is throttled") for found in evidence]
