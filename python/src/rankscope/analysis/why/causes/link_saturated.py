"""A link of a late rank's host was full while it was late, and those of its peers were not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from rankscope.analysis.why.causes.contrast import Seen, explains
from rankscope.analysis.why.causes.inquiry import Inquiry, Reading
from rankscope.analysis.why.verdict import Evidence, Party, ranks_of
from rankscope.model.query import records
from rankscope.model.readings import SATURATED, load_links, saturation_sql
from rankscope.model.scratch import Scratch
from rankscope.model.stretches import EXPOSURES_SQL, with_inside


def find(inquiry: Inquiry) -> list[Reading]:
    if not (inquiry.parties and inquiry.stretches and inquiry.run.row_count("nic")):
        return []
    late, on_time = _by_host(inquiry, inquiry.parties), _by_host(inquiry, inquiry.peers)
    with Scratch(inquiry.run) as scratch:
        intervals = saturation_sql(load_links(scratch, {*late, *on_time}))
        rows = records(
            inquiry.run,
            f"""SELECT host, interface, {EXPOSURES_SQL}
                FROM {with_inside(scratch, intervals, inquiry.stretches)}
                GROUP BY host, interface ORDER BY sum(held * inside_ns) DESC, host, interface""",
        )
    links = [Seen.of(row) for row in rows]
    fullest = {link.row["host"]: link for link in reversed(links)}
    peers = [fullest[host] for host, ranks in on_time.items() if host in fullest for _ in ranks]
    full = [link for link in links if link.row["host"] in late and explains(inquiry, link, peers)]
    return [_reading(inquiry, link, late[link.row["host"]], link is full[0]) for link in full]


def _by_host(inquiry: Inquiry, parties: Iterable[Party]) -> dict[str, list[Party]]:
    hosts: dict[str, list[Party]] = defaultdict(list)
    for party in parties:
        if (process := inquiry.job.process(party)) and process.host is not None:
            hosts[process.host].append(party)
    return hosts


def _reading(inquiry: Inquiry, link: Seen, parties: list[Party], leads: bool) -> Reading:
    """A full link explains slow calls. Beside a late rank it may as well be an effect."""
    host, interface, share = link.row["host"], link.row["interface"], link.inside.share
    text = (
        f"Link `{interface}` of {host} ({inquiry.job.names(parties)}) was saturated,"
        f" above {SATURATED:.0%} of its speed, {share:.0%} of that time."
    )
    data = {"host": host, "interface": interface, "share": round(share, 4)}
    explains_calls = leads and inquiry.pattern == "slow_transfer"
    clause = f"link `{interface}` of {host} is saturated" if explains_calls else None
    return Reading(Evidence("link_saturated", text, ranks_of(parties), data), clause)
