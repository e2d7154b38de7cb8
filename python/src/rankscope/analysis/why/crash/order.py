"""Which of the processes that ended badly went first, and which only followed."""

from __future__ import annotations

from rankscope.analysis.why.crash.endings import BY_ITSELF, Ending, called_abort

# A death is stamped when the kernel has taken the process apart, and an exit when it begins.
# So times this close say nothing.
_TIE_NS = 2_000_000
# On a busy host the stamp of a large process can come this long after its sockets have closed.
_LATE_STAMP_NS = 200_000_000
# One command that kills a whole job reaches its processes within this time.
_ONE_COMMAND_NS = 500_000_000
# The least by which one death must lead like ones that came in a bunch after it.
_LEAD_NS = 5_000_000
# With no bunch to measure: on a busy host, one command's deaths are stamped up to this far apart.
_USUAL_SPREAD_NS = 50_000_000
# Processes that run into the same error each on their own do so within about a step.
_SAME_ERROR_NS = 1_000_000_000
# By the shell's custom, statuses from here on stand for signals. Programs choose lower ones.
_LEAST_FOREIGN_STATUS = 128


def causes(endings: list[Ending]) -> list[Ending] | None:
    """The bad endings that were no answer to another. None if calls failed before any of them."""
    bad = [ending for ending in endings if ending.bad]
    failing = [ending for ending in endings if ending.failed]
    if not failing:
        return bad
    first = min(failing, key=lambda ending: ending.failed_ns or 0)
    others = [ending for ending in bad if not ending.failed]

    def gone_by(slack_ns: int) -> list[Ending]:
        by_ns = (first.failed_ns or 0) + slack_ns
        return [e for e in others if _leaving_ns(e) <= by_ns + e.doubt(first)]

    # A launcher's kills may come as soon as a late stamp does, but they are many.
    found = gone_by(_TIE_NS)
    if not found and len(late := gone_by(_LATE_STAMP_NS)) == 1 and late[0].manner != "asked":
        found = late if len(failing) > 1 or late[0].at_ns < first.at_ns + _TIE_NS else []
    return found or None


def _leaving_ns(ending: Ending) -> int:
    """The earliest that it can have begun to leave. Python, for one, closes sockets as it exits."""
    if ending.manner not in ("error", "left"):
        return ending.at_ns
    if ending.threw:
        return ending.end_of(ending.threw[-1])
    return min(ending.last_call_ns or 0, ending.at_ns)


def went_ns(ending: Ending) -> int:
    """When it is known to have been on its way out."""
    if ending.manner in ("error", "left") and ending.threw:
        return min(ending.end_of(ending.threw[-1]), ending.at_ns)
    return ending.at_ns


def first_to_go(candidates: list[Ending], endings: list[Ending]) -> list[Ending]:
    """Empty if all went together, or the order cannot be told."""
    # `MPI_Abort` asks the launcher to end all ranks, and the one that called it may go last.
    unasked = [ending for ending in candidates if ending.manner != "asked"]
    if len(unasked) == 1 and called_abort(unasked[0].process):
        return unasked
    first = _first_of(candidates, endings)
    kinds = {(ending.manner, ending.process.heard_on): ending for ending in first}.values()
    # One that ended alike, on a clock that was never compared, may as well have been first.
    rivals = any(
        e.manner == one.manner and e.is_apart_from(one) for one in kinds for e in candidates
    )
    return [] if rivals else first


def _first_of(candidates: list[Ending], endings: list[Ending]) -> list[Ending]:
    head = min(candidates, key=lambda e: e.by_ns if e.manner == "silent" else went_ns(e))
    head_ns = head.by_ns if head.manner == "silent" else went_ns(head)
    group = [e for e in candidates if went_ns(e) <= head_ns + e.doubt(head) + _TIE_NS]
    silent = [ending for ending in group if ending.manner == "silent"]
    own = [ending for ending in group if ending.manner in BY_ITSELF]
    killed = [ending for ending in group if ending.manner == "killed"]
    asked = [ending for ending in group if ending.manner == "asked"]

    # Where the clock does not tell, the odd one out does: a launcher treats the rest alike.
    if silent and (len(silent) == len(group) or len(silent) < len(own)):
        return silent if _stand_apart(silent, endings) else []
    if silent and not own and _left_waiting_for(silent, endings):
        return silent
    if own and not (killed == [head] and len(own) > 1):
        if asked and all(ending.manner == "left" for ending in own):
            return []  # It may have been asked too, and have a handler.
        return [] if _all_alike(own[0], endings) else own
    if killed and len(killed) <= len(asked or killed):
        return _first_killed([e for e in endings if e.manner == "killed"], killed, endings)
    return _first_asked(asked, endings)


def _stand_apart(some: list[Ending], endings: list[Ending]) -> bool:
    """Whether these are few, or whole hosts, and another is known to have outlived them."""
    if len(endings) == 1:
        return True
    chosen, last = set(some), max(some, key=lambda ending: ending.at_ns)
    rest = [ending for ending in endings if ending not in chosen]
    hosts = {ending.process.host for ending in some}
    few = 2 * len(some) <= len(endings) or all(e.process.host not in hosts for e in rest)
    if all(ending.manner == "clean" for ending in rest) and len(some) == 1:
        return True
    return few and any(
        ending.failed or ending.at_ns > (last.by_ns if ending.manner == "silent" else last.at_ns)
        for ending in rest
    )


def _left_waiting_for(silent: list[Ending], endings: list[Ending]) -> bool:
    """Whether these are of one host, and all others were waiting in calls when they were ended."""
    chosen = set(silent)
    rest = [ending for ending in endings if ending not in chosen]
    return (
        len({ending.process.host for ending in silent}) == 1
        and len(silent) <= len(rest)
        and all(ending.manner != "silent" for ending in rest)
        and all(any(call.stuck_for(_LEAD_NS) for call in ending.calls) for ending in rest)
    )


def _all_alike(first: Ending, endings: list[Ending]) -> bool:
    """Whether every process ended in this way, and none is seen to have followed the first.

    One that exits inside a call may be giving up on the first. But not if that was in a call too,
    or with a status that is no program's own, as when Open MPI's ranks lose their launcher.
    """
    from_outside = bool(first.calls) or (first.process.exit_code or 0) >= _LEAST_FOREIGN_STATUS
    return len(endings) > 1 and all(
        _how(ending) == _how(first)
        and not ending.failed
        and (from_outside or not ending.calls)
        and went_ns(ending) - went_ns(first) <= _SAME_ERROR_NS
        for ending in endings
    )


def _how(ending: Ending) -> tuple[object, ...]:
    process = ending.process
    inside = [scope.name for scope in ending.threw]
    return ending.manner, process.exit_code, process.signal, process.notes.get("exception"), inside


def _first_killed(killed: list[Ending], group: list[Ending], endings: list[Ending]) -> list[Ending]:
    """The rest may have been killed in the same way, by the launcher or by one command."""
    start_ns = min(ending.at_ns for ending in group)
    killed = sorted((e for e in killed if e.at_ns >= start_ns), key=lambda ending: ending.at_ns)
    first, rest = killed[0], killed[1:]
    if rest and _leads(first, rest):
        return [first]
    wave = [first]
    for ending in rest:
        if ending.at_ns - wave[-1].at_ns >= _ONE_COMMAND_NS + ending.doubt(wave[-1]):
            break
        wave.append(ending)
    return wave if _stand_apart(wave, endings) else []


def _leads(first: Ending, rest: list[Ending]) -> bool:
    """Whether one death came before the others by more than one command's deaths are apart."""
    lead_ns = min(ending.at_ns - ending.doubt(first) for ending in rest) - first.at_ns
    # A command reaches hosts one after another, so only its own host's processes are a measure.
    near = [ending for ending in rest if ending.process.host == first.process.host]
    if not near or lead_ns < _LEAD_NS:
        return False
    # One that has been killed records nothing more, however late its death is stamped.
    worked_on = sum(ending.progress_ns > first.at_ns for ending in near)
    waited = all(
        ending.calls and (not first.calls or ending.progress_ns > first.progress_ns)
        for ending in near
    )
    # A process that died before it was watched is stamped at its last sign of life.
    if first.at_ns <= first.progress_ns:
        return waited
    spread_ns = near[-1].at_ns - near[0].at_ns if len(near) > 1 else _USUAL_SPREAD_NS
    stamped_late = 2 * sum(ending.overdue for ending in near) >= len(near)
    return waited or 2 * worked_on >= len(near) or (lead_ns > spread_ns and not stamped_late)


def _first_asked(asked: list[Ending], endings: list[Ending]) -> list[Ending]:
    """One process that was ended alone, and well before any other was. Never for Ctrl-C."""
    first = min(asked, key=lambda ending: ending.at_ns)
    if first.process.signal == "SIGINT" or "exception" in first.process.notes:
        return []
    rest = [ending for ending in endings if ending is not first]
    for ending in rest:
        ended_too = ending.manner in ("asked", "killed", "silent") or (
            ending.manner != "running" and not ending.failed and not ending.calls
        )
        if ended_too and abs(ending.at_ns - first.at_ns) < _ONE_COMMAND_NS + ending.doubt(first):
            return []
    return [first] if rest and _stand_apart([first], endings) else []
