"""The kinds of call, and the ways in which a row can end."""

from __future__ import annotations

from collections.abc import Iterable

# In a synchronising call no member can finish before the last has arrived.
SYNCHRONISING_KINDS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier")
POINT_TO_POINT = ("send", "recv")
SETUP_KINDS = ("setup", "teardown")
# The kinds that a communicator's other members need not join.
PRIVATE_KINDS = (*POINT_TO_POINT, "copy", "group")
KINDS = (
    *SYNCHRONISING_KINDS,
    *PRIVATE_KINDS,
    *("broadcast", "reduce", "gather", "scatter", "scan", "neighbor"),
    *SETUP_KINDS,
)

# `unfinished` rows did not end, and are counted apart. Nothing went wrong with `cancelled` ones.
FAILURES = ("failed", "threw", "aborted")
STATUSES = ("ok", *FAILURES, "unfinished", "cancelled")


def listed(words: Iterable[str]) -> str:
    """Words of this module, as SQL's list for IN or ENUM."""
    return "(" + ", ".join(f"'{word}'" for word in words) + ")"


# `flow` sorts the kinds once, since comparing text in every later query is slow.
SETUP, OTHER, SYNCHRONISING, SEND, RECV = range(5)
FLOW = f"""CASE WHEN kind IN {listed(SYNCHRONISING_KINDS)} THEN {SYNCHRONISING}
                WHEN kind = 'send' THEN {SEND} WHEN kind = 'recv' THEN {RECV}
                WHEN kind IN {listed(SETUP_KINDS)} THEN {SETUP} ELSE {OTHER} END::TINYINT"""

FAILED_SQL = f"status IN {listed(FAILURES)}"
OK_SQL = "coalesce(status, 'ok') = 'ok'"  # Other tools' logs give no status.

# The part of a call in which a thread waited for it. It lies at the call's end.
BLOCKED_SQL = "if(blocked_ns BETWEEN 0 AND duration_ns, blocked_ns, duration_ns)"
