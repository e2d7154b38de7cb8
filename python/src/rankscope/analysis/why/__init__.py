"""Who made the others wait, or where the job hangs. docs/diagnosis.md has the verdicts."""

from rankscope.analysis.why.diagnosis import Inquest, diagnose, find_stall, find_trouble
from rankscope.analysis.why.settings import STALLED_AFTER_NS, MinLateness
from rankscope.analysis.why.verdict import BlockingCall, Evidence, Party, Verdict

__all__ = [
    "STALLED_AFTER_NS",
    "BlockingCall",
    "Evidence",
    "Inquest",
    "MinLateness",
    "Party",
    "Verdict",
    "diagnose",
    "find_stall",
    "find_trouble",
]
