"""Turns a case into what each rank does. The programs in programs/ carry that out.

A script has one `ACTION WORD NANOSECONDS` a line:

    step - 0                                  the next step begins
    work SPAN NS                              sleep, which stands for work
    all_reduce, post_all_reduce GROUP NS      on `world` or `stage`; the transfer takes NS
    send, post_send PEER NS                   likewise
    recv, post_recv PEER 0
    wait - 0                                  for all that is posted
    stall - NS                                DDP's last all-reduce of this step takes NS more

The twins have the same jitter and the same slow first step. The healthy twin of a heavy stage, or
of uneven batches, has the same work shared evenly. Any other lacks the fault's time altogether.
"""

import functools
import random

import numpy as np

from faults.cases import SPANS

LATENCY_NS = 200_000
# What these add to a step comes in one piece, and not with each microbatch.
_IN_ONE_PIECE = ("pauses", "rotating")


def scripts(case, faulty):
    """One text for each rank."""
    shape = {"data_parallel": _data_parallel, "halo": _halo, "pipeline": _pipeline}[case.shape]
    texts = []
    for rank in range(case.ranks):
        lines = []
        for number in range(case.steps):
            step = _Step(case, rank, number, faulty and number in case.when)
            lines += [("step", "-", 0), *shape(case, step)]
        texts.append("".join(f"{action} {word} {round(ns)}\n" for action, word, ns in lines))
    return texts


@functools.cache
def _batch_sizes(seed, ranks, steps):
    """From -1 to 1, with a mean of 0, or the twin would not have the same work."""
    sizes = np.random.default_rng(seed).uniform(-1, 1, (ranks, steps))
    return sizes - sizes.mean()


class _Step:
    """The times of one rank's step."""

    def __init__(self, case, rank, number, struck):
        self.case, self.rank, self.number, self.struck = case, rank, number, struck
        self.dice = random.Random(f"{case.seed} {rank} {number}")
        self.warm_up_ns = self.dice.uniform(40e6, 100e6) / case.stages if number == 0 else 0
        self.loss_ns = case.loss_ns / len(case.when)  # Of a step that is struck.
        self.factor, self.extra_ns = self._fault() if struck else (1, 0)

    def _fault(self):
        """What multiplies the work, and what is added to the fault's span."""
        case, growth = self.case, self.case.share / (1 - self.case.share)
        progress = (self.number - case.when[0]) / len(case.when)
        if case.fault == "heavy_stage":
            slots = case.microbatches + case.stages - 1
            # With passes interleaved, the heavy stage hides the fill and drain of those after it.
            others = case.stages - 1
            seen = case.who[0] // case.replicas if case.interleaved else others
            more = (growth * slots + others - seen) / (case.microbatches - seen / others)
            return 1 + (more if self.rank in case.who else -more / (case.stages - 1)), 0
        if case.fault == "uneven_batches":
            part = sum(SPANS[case.shape][span] for span in case.spans)
            spread = min(growth / part * (case.ranks + 1) / (case.ranks - 1), 0.95)
            size = _batch_sizes(case.seed, case.ranks, case.steps)[self.rank, self.number]
            return max(1 + spread * size, 0), 0
        if case.fault == "gc":
            collects = random.Random(f"{case.seed} gc {self.number}").randrange(case.ranks)
            return 1, self.loss_ns * (self.rank == collects)
        if case.fault == "drift_of_60_percent":
            return 1 + 0.6 * progress, 0
        if case.fault == "growing_span":
            return 1, 2 * progress * self.loss_ns
        if case.pattern == "slow_transfer" or (case.who and self.rank not in case.who):
            return 1, 0
        if case.fault == "twice_as_slow_for_a_third":
            return 2, 0
        return 1, 9e6 * case.whole_step_ms if case.fault.startswith("tenfold") else self.loss_ns

    def work(self, span, pieces=1, of_ns=None):
        """One of so many pieces of the span. A span that only the fault has comes before it."""
        case = self.case
        ns = (of_ns or case.step_ms * 1e6) * SPANS[case.shape][span] / pieces
        ns *= self.dice.lognormvariate(0, case.jitter)
        lines = []
        if self.extra_ns and case.spans[0] not in SPANS[case.shape]:
            lines.append(("work", case.spans[0], self.extra_ns))
            self.extra_ns = 0
        if span in case.spans or case.fault != "uneven_batches":  # Other factors are for all work.
            ns *= self.factor
        if span in case.spans and case.pattern in _IN_ONE_PIECE:
            ns, self.extra_ns = ns + self.extra_ns, 0
        elif span in case.spans:
            ns += self.extra_ns / pieces
        ns, self.warm_up_ns = ns + self.warm_up_ns, 0
        return [*lines, ("work", span, ns)]

    def world_ns(self):
        return LATENCY_NS + self.loss_ns * (self.struck and self.case.fault == "slow_calls")

    def link_ns(self, peer, hidden_ns=0):
        ends = sorted([self.rank, peer])
        slow = self.struck and self.case.fault == "slow_link" and ends == self.case.who
        return LATENCY_NS + (self.loss_ns + hidden_ns) * slow

    def world_call(self):
        every = self.case.world_call_every
        due = every and (self.number + 1) % every == 0
        return [("all_reduce", "world", self.world_ns())] if due else []


def _data_parallel(case, step):
    yield from step.work("dataloader")
    yield from step.work("forward")
    if case.api == "torch":  # DDP makes the calls.
        yield "stall", "-", step.world_ns() - LATENCY_NS
        yield from step.work("backward")
    elif case.overlaps:
        # The first bucket takes long, and costs nothing. MPI makes no progress behind work.
        hidden_ns = 0.2e6 * case.step_ms if case.api == "cpp" else 0
        each_ns = step.world_ns() / (1 if case.api == "cpp" else 2)
        yield from step.work("backward", pieces=2)
        yield "post_all_reduce", "world", each_ns + hidden_ns
        yield from step.work("backward", pieces=2)
        yield "post_all_reduce", "world", each_ns
        yield "wait", "-", 0
    else:
        yield from step.work("backward")
        yield from step.world_call()
    yield from step.work("optimizer")


def _halo(case, step):
    neighbours = [(step.rank - 1) % case.ranks, (step.rank + 1) % case.ranks]
    hidden_ns = 1e6 * case.step_ms * SPANS["halo"]["interior"] * case.overlaps
    yield from step.work("pack")
    yield from (("post_recv", peer, 0) for peer in neighbours)
    yield from (("post_send", peer, step.link_ns(peer, hidden_ns)) for peer in neighbours)
    interior, wait = step.work("interior"), [("wait", "-", 0)]
    yield from interior + wait if case.overlaps else wait + interior
    yield from step.work("boundary")
    yield from step.world_call()


def _pipeline(case, step):
    stage, count = step.rank // case.replicas, case.microbatches
    before = step.rank - case.replicas if stage > 0 else None
    after = step.rank + case.replicas if stage < case.stages - 1 else None
    busy_ns = 1e6 * case.step_ms * count / (count + case.stages - 1)
    ahead = min(case.stages - 1 - stage, count) if case.interleaved else count
    order = ["forward"] * ahead + ["forward", "backward"] * (count - ahead) + ["backward"] * ahead
    for span in order:
        source, target = (before, after) if span == "forward" else (after, before)
        if source is not None:
            yield "recv", source, 0
        yield from step.work(span, pieces=count, of_ns=busy_ns)
        if target is not None:
            yield "send", target, LATENCY_NS / 4
    if case.replicas > 1:
        yield "all_reduce", "stage", LATENCY_NS
    yield from step.world_call()
    yield from step.work("optimizer", of_ns=busy_ns)
