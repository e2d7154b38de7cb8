"""Reads a job's calls and spans once, and makes a digest for each team."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from rankscope.analysis.why.loss import transfer
from rankscope.analysis.why.loss.activities import recompiles_differ
from rankscope.analysis.why.loss.cuts import Cutter, load_calls_of
from rankscope.analysis.why.loss.digest import Digest, digest_team
from rankscope.analysis.why.loss.logged import digest_log
from rankscope.analysis.why.loss.names import Names
from rankscope.analysis.why.loss.spans import add_spans
from rankscope.analysis.why.loss.teams import Team, find_members, find_teams
from rankscope.analysis.why.loss.timeline import load_timelines
from rankscope.analysis.why.loss.transfer import SlowChannel
from rankscope.analysis.why.matching import Matching
from rankscope.analysis.why.settings import Settings
from rankscope.model.alignment import Shift, shifts
from rankscope.model.cpu import load_cpu
from rankscope.model.links import SlowLink, slow_links
from rankscope.model.steps import MIN_STEP_ENDS

_CPU_SAMPLE = 32


class Study:
    def __init__(self, matching: Matching, settings: Settings, spans: Callable[[], str]) -> None:
        self.matching, self.names = matching, Names(matching)
        self.members = find_members(matching)
        teams = find_teams(self.members)
        logs = [team for team in teams if self._is_logged(team)]
        teams = [team for team in teams if not self._is_logged(team)]
        members = [member for team in teams for member in team.members]
        self.timelines = load_timelines(matching, members) if members else {}
        teams = [t for t in teams if all(member.who in self.timelines for member in t.members)]
        self.spans = None
        self.shifts: dict[str, Shift] = {}
        if teams and matching.run.row_count("spans"):
            self.spans = spans()
            members = [member for team in teams for member in team.members]
            add_spans(matching, members, self.timelines, self.spans, settings.expected)
        digests = [*self._digests(teams), *(digest_log(matching, team) for team in logs)]
        self.digests = [d for d in digests if d and (d.steps.wall > 0).sum() >= MIN_STEP_ENDS - 1]

    @cached_property
    def recompiles_differ(self) -> bool:
        return recompiles_differ(self.matching)

    @cached_property
    def slow_siblings(self) -> list[SlowChannel]:
        return transfer.slower_than_siblings(self.matching, self.names.labels())

    @cached_property
    def slow_links(self) -> list[SlowLink]:
        known = self.matching.job.communicators
        return [link for link in slow_links(self.matching.run) if link.comm_id in known]

    def crowding(self, digest: Digest) -> float:
        """See thresholds.py. A few ranks that are starved leave it at 0, as does not knowing."""
        members = digest.team.members[:: -(-len(digest.team.members) // _CPU_SAMPLE)]
        sources = {member.party.source or "" for member in members}
        judged = int(digest.steps.start_ns[0]), int(digest.steps.end_ns[-1])
        series = load_cpu(self.matching.run, sources, *judged)
        uses = (one.within([judged]) for one in series.values())
        shares = sorted(min(use.wait_ns / use.wall_ns, 0.95) for use in uses if use.wall_ns > 0)
        share = shares[(len(shares) - 1) // 2] if shares else 0
        return share / (1 - share)

    def _is_logged(self, team: Team) -> bool:
        processes = (self.matching.job.process(member.party) for member in team.members)
        return any(process and process.imported for process in processes)

    def _digests(self, teams: list[Team]) -> list[Digest]:
        if not teams:
            return []
        first_ns = min(timeline.first_ns for timeline in self.timelines.values())
        last_ns = max(timeline.last_ns for timeline in self.timelines.values())
        self.shifts = moved = shifts(self.matching.run, first_ns, last_ns)
        leads = load_calls_of(self.matching, [team.lead for team in teams], with_transfer=True)
        cutter = Cutter(self.matching, self.timelines, moved)
        digests = []
        for team in teams:
            if lead := leads.get(team.lead.who):
                cuts = cutter.cut(team, lead)
                if cuts.found_by == "time" and not (team.has_workers or team.is_chain):
                    for member in team.members:  # Its first messages only looked like a pipeline's.
                        member.stage = 0
                digests.append(digest_team(team, cuts, self.timelines, lead, moved))
        return digests
