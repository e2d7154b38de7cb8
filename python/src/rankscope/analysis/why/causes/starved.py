"""A late rank was short of CPU or of memory, or else it had more to compute."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from statistics import median

from rankscope.analysis.why.causes.inquiry import Inquiry, Reading
from rankscope.analysis.why.verdict import Evidence, Party, ranks_of, sentence
from rankscope.model.cpu import CpuSeries, CpuUse, load_cpu

_EXPLAINS = 0.5  # Of the lateness. Less than half is not the reason.
_NOTICEABLE = 0.05  # Of the wall time. Ranks on one busy host differ by a few points.
_SHORTEST_NS = 500_000_000  # Heartbeats are a second apart, so less says nothing.
_FAULT_NS = 200_000  # A page from a fast disk. A slow one takes longer, so this claims too little.
_MOST_PROCESSES = 64  # Of the late ones and of their peers. More would only cost time.

_CLAUSES = {
    "cpu_starved": ("it is starved of CPU", "they are starved of CPU"),
    "paging": ("it is paging", "they are paging"),
    "more_work": (None, None),  # That is the usual case, and the span says more.
}


@dataclass(frozen=True)
class _Rates:
    """For each unit of wall time."""

    cpu: float
    wait: float
    faults: float

    @staticmethod
    def of(use: CpuUse) -> _Rates:
        return _Rates(*(n / use.wall_ns for n in (use.cpu_ns, use.wait_ns, use.major_faults)))

    @staticmethod
    def typical(rates: Sequence[_Rates]) -> _Rates:
        return _Rates(*map(median, zip(*((r.cpu, r.wait, r.faults) for r in rates), strict=True)))


def find(inquiry: Inquiry) -> list[Reading]:
    late, peers = _sample(inquiry.parties), _sample(inquiry.peers or _other_ranks(inquiry))
    if inquiry.late_ns <= 0 or not inquiry.stretches:
        return []
    series = load_cpu(inquiry.run, late | peers, inquiry.stretches[0][0], inquiry.stretches[-1][1])
    peers_rates = [
        _Rates.of(use)
        for source in (peers - late) & series.keys()
        if (use := series[source].within(inquiry.stretches)).wall_ns >= _SHORTEST_NS
    ]
    found: dict[str, dict[str, tuple[_Rates, _Rates]]] = defaultdict(dict)
    for source in late & series.keys():
        use = series[source].within(inquiry.stretches)
        usual = _Rates.typical(peers_rates) if peers_rates else _otherwise(series[source], use)
        if usual and use.wall_ns >= _SHORTEST_NS:
            own = _Rates.of(use)
            if finding := _judge(own, usual, inquiry.late_ns / use.wall_ns):
                found[finding][source] = own, usual
    return [
        _reading(inquiry, name, found[name], len(found[name]) == len(late), bool(peers_rates))
        for name in sorted(found)
    ]


def _other_ranks(inquiry: Inquiry) -> list[Party]:
    job, late = inquiry.job, {party.source for party in inquiry.parties}
    others = (p for p in job.processes.values() if p.ranks and p.source not in late)
    return [job.party(process.source, process.ranks[0]) for process in others]


def _sample(parties: Sequence[Party]) -> set[str]:
    sources = list(dict.fromkeys(party.source for party in parties if party.source))
    return set(sources[:: len(sources) // _MOST_PROCESSES + 1])


def _otherwise(series: CpuSeries, inside: CpuUse) -> _Rates | None:
    """The process itself, outside the stretches."""
    whole = series.within([(series.times_ns[0], series.times_ns[-1])])
    rest = CpuUse(*(a - b for a, b in zip(astuple(whole), astuple(inside), strict=True)))
    return _Rates.of(rest) if rest.wall_ns >= _SHORTEST_NS else None


def _judge(own: _Rates, usual: _Rates, late_share: float) -> str | None:
    enough = max(_EXPLAINS * min(late_share, 1), _NOTICEABLE)
    # On a crowded host, whoever computes more also waits more. That is no shortage of its own.
    expected_wait = usual.wait * own.cpu / usual.cpu if usual.cpu else usual.wait
    if own.wait - expected_wait >= enough and own.wait - usual.wait >= _NOTICEABLE:
        return "cpu_starved"
    if (own.faults - usual.faults) * _FAULT_NS >= enough:
        return "paging"
    # Peers that spin while they wait use as much, and then CPU time cannot tell.
    more = own.cpu - usual.cpu
    if more >= _NOTICEABLE and more + max(0, expected_wait - usual.wait) >= enough:
        return "more_work"
    return None


def _reading(
    inquiry: Inquiry,
    finding: str,
    found: dict[str, tuple[_Rates, _Rates]],
    of_all: bool,
    has_peers: bool,
) -> Reading:
    parties = [party for party in inquiry.parties if party.source in found]
    own, usual = (_Rates.typical(rates) for rates in zip(*found.values(), strict=True))
    several = len(parties) > 1
    where = f"for {'their' if several else 'its'} peers" if has_peers else "at other times"
    words = {
        "cpu_starved": f"waited for a CPU {own.wait:.0%} of the time, against {usual.wait:.0%}"
        f" {where}: look for another process on the same cores, or a CPU limit",
        "paging": f"took {own.faults * 1e9:,.0f} major page faults a second, against"
        f" {usual.faults * 1e9:,.0f} {where}: memory is short, or a mapped file is read from disk",
        "more_work": f"had more work, not less CPU: {own.cpu:.0%} of a core in use, against"
        f" {usual.cpu:.0%} {where}",
    }[finding]
    data = {
        f"{lead}{name}": value
        for lead, rates in (("", own), ("usual_", usual))
        for name, value in (
            ("cpu_share", rates.cpu),
            ("wait_share", rates.wait),
            ("major_faults_per_s", rates.faults * 1e9),
        )
    }
    text = sentence(f"{inquiry.job.names(parties)} {words}")
    clause = _CLAUSES[finding][several] if of_all else None
    return Reading(Evidence(finding, text, ranks_of(parties), data), clause)
