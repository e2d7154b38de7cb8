"""Where the blocking calls were made. A Flight Recorder dump has a stack for each call."""

from __future__ import annotations

import re
from collections import defaultdict

from rankscope.analysis.why.hang.wait_graph import Meeting
from rankscope.analysis.why.verdict import Evidence, Party, ranks_of, sentence
from rankscope.model.job import Job

_FRAMES_IN_WORDS = 3
# PyTorch's own frames, and native ones with no file, are the same for every call.
_PLUMBING = re.compile(r"[(/]torch/|\(\?*:\d+\)$")


def call_stacks(job: Job, blocking: list[Meeting]) -> list[Evidence]:
    evidence = []
    for meeting in dict.fromkeys(blocking):
        callers: dict[tuple[str, str], list[Party]] = defaultdict(list)
        for call in meeting.present + meeting.queued:
            process = job.process(call.party)
            if call.what == "call" and call.name and process and process.imported:
                callers[str(call), call.name].append(call.party)
        for (what, stack), parties in callers.items():
            frames = stack.split("\n")
            own = [frame for frame in frames if not _PLUMBING.search(frame)] or frames
            where = ", called from ".join(own[:_FRAMES_IN_WORDS])
            words = sentence(f"{job.names(parties)} made {what} in {where}")
            evidence.append(Evidence("call_stack", words, ranks_of(parties), {"frames": frames}))
    return evidence
