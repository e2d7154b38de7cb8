"""Draws a job and its fault from a seed. Any 21 seeds in a row have each pattern in each API."""

import random
from dataclasses import dataclass, field

APIS = ("cpp", "mpi", "torch")
# The faults of each pattern, which a pattern's seeds take in turn.
FAULTS = {
    "steady_rank": ("slow_span",),
    "episode": ("twice_as_slow_for_a_third", "slow_span_for_a_while"),
    "pauses": ("tenfold_every_50_steps", "hang_that_ended", "slow_read", "checkpoint_by_all"),
    "rotating": ("gc", "uneven_batches"),
    "uneven_stages": ("heavy_stage",),
    "drift": ("drift_of_60_percent", "growing_span", "all_slower_from_then_on"),
    "slow_transfer": ("slow_calls", "slow_link"),
}
# The spans of a step, each with its part of the step's work.
SPANS = {
    "data_parallel": {"dataloader": 0.15, "forward": 0.25, "backward": 0.5, "optimizer": 0.1},
    "halo": {"pack": 0.1, "interior": 0.6, "boundary": 0.3},
    "pipeline": {"forward": 0.32, "backward": 0.63, "optimizer": 0.05},
}
RUN_MS = 2700  # About how long the faulty run steps.


@dataclass
class Case:
    """A job, and its fault. `share` sizes the fault; the true share is measured."""

    seed: int
    api: str
    pattern: str
    fault: str
    shape: str
    ranks: int
    share: float
    step_ms: float
    jitter: float
    steps: int = 0
    stages: int = 1
    microbatches: int = 1
    interleaved: bool = False  # One forward, one backward. Else all forward passes come first.
    overlaps: bool = False
    world_call_every: int = 1  # Steps. 0: never.
    gives_step: bool = True
    outer_span: bool = False
    times_forward: bool = True  # PyTorch's capture does not, unless the job adds a scope.
    who: list[int] = field(default_factory=list)  # Empty: no rank in particular.
    spans: list[str] = field(default_factory=list)  # Those that the fault lengthens.
    when: list[int] = field(default_factory=list)  # The steps that it strikes.

    @property
    def replicas(self):
        return self.ranks // self.stages

    @property
    def whole_step_ms(self):
        """Roughly, with the jitter, the calls and PyTorch's own work."""
        return 1.1 * self.step_ms + 2.5 * self.ranks * (self.api == "torch")

    @property
    def loss_ns(self):
        """What the run must lose, for that to be its share."""
        return 1e6 * self.steps * self.whole_step_ms * self.share / (1 - self.share)

    @property
    def right_spans(self):
        """What a right answer may give as its span."""
        if self.api == "mpi" or self.pattern == "slow_transfer":
            return [None]
        return self.spans


def draw(seed):
    dice = random.Random(seed)
    api, pattern = APIS[seed % 3], list(FAULTS)[seed % 7]
    fault = FAULTS[pattern][(seed // 21 + seed % 3) % len(FAULTS[pattern])]
    if fault == "slow_link" and api != "cpp":  # Only that program's links can be slowed singly.
        fault = "slow_calls"
    case = _draw_job(dice, seed, api, pattern, fault)
    _draw_fault(dice, case)
    return case


def _draw_job(dice, seed, api, pattern, fault):
    if fault == "heavy_stage":
        shape = "pipeline"
    elif fault == "slow_link":
        shape = "halo"
    elif api == "torch" or fault == "uneven_batches":
        shape = "data_parallel"
    elif fault == "tenfold_every_50_steps":  # A pipeline's run has too few steps.
        shape = dice.choice(["data_parallel", "halo"])
    else:
        shape = dice.choice(list(SPANS))
    fewest = 4 if pattern == "rotating" or shape == "halo" else 2
    case = Case(
        seed,
        api,
        pattern,
        fault,
        shape,
        ranks=dice.choice([n for n in (2, 3, 4, 4, 5, 6, 8) if n >= fewest]),
        share=dice.uniform(0.18, 0.62),
        step_ms=dice.uniform(16, 30),
        jitter=dice.uniform(0.02, 0.07),
        overlaps=shape != "pipeline" and dice.random() < 0.5,
        gives_step=api == "torch" or (api == "cpp" and dice.random() < 0.5),
        outer_span=api == "cpp" and dice.random() < 0.5,
        times_forward=api != "torch" or shape == "pipeline" or dice.random() < 0.5,
    )
    if api == "torch":
        case.ranks, case.step_ms = min(case.ranks, 4), dice.uniform(32, 44)
    if shape == "pipeline":
        case.stages = dice.randint(2, 3 if api == "torch" else 4)
        # With one rank to a stage, a slow rank and a heavy stage are the same thing.
        alone = case.stages > 2 and pattern in ("episode", "pauses", "drift")
        case.ranks = case.stages * (dice.randint(1, 2) if alone else 2)
        case.microbatches = dice.randint(4, 6)
        case.interleaved = api != "torch" and dice.random() < 0.5
        case.step_ms = dice.uniform(50, 65) * (1.6 if api == "torch" else 1)
        case.world_call_every = 1 if pattern == "slow_transfer" else dice.randint(0, 1)
    elif shape == "halo" and pattern not in ("rotating", "slow_transfer"):
        case.world_call_every = dice.choice([1, 5])
    return case


def _draw_fault(dice, case):
    everyone, fault = list(range(case.ranks)), case.fault
    timed = [span for span in SPANS[case.shape] if case.times_forward or span != "forward"]
    if case.shape == "pipeline":  # Its bubble would hide much of a slow optimizer.
        timed.remove("optimizer")
    case.spans = [dice.choice(timed)]
    case.who = [dice.choice(everyone)]

    if fault == "twice_as_slow_for_a_third":
        case.share, case.spans = 0.25, timed
    elif fault == "tenfold_every_50_steps":
        case.share, case.step_ms = 9 / 59, dice.uniform(11, 14)
        case.spans = [dice.choice(["checkpoint", *timed])]
    elif fault == "hang_that_ended":
        case.share = 0.5
    elif fault == "checkpoint_by_all":
        case.who, case.spans = everyone, ["checkpoint"]
    elif fault == "gc":
        case.who, case.spans = [], ["gc"]
    elif fault == "uneven_batches":  # No batch is smaller than nothing, which limits the loss.
        case.share, case.who, case.spans = dice.uniform(0.2, 0.28), [], ["forward", "backward"]
        case.times_forward = True
    elif fault == "heavy_stage":
        stage = dice.randrange(case.stages)
        case.who = everyone[stage * case.replicas : (stage + 1) * case.replicas]
        case.share, case.spans = dice.uniform(0.24, 0.12 + 0.08 * case.stages), timed
    elif fault == "drift_of_60_percent":
        case.share, case.who, case.spans = 0.3 / 1.3, [], timed
    elif case.pattern == "drift":
        case.who = []
    elif fault == "slow_calls":
        case.who, case.spans = everyone, []
    elif fault == "slow_link":
        case.who, case.spans = sorted([case.who[0], (case.who[0] + 1) % case.ranks]), []
    elif case.ranks >= 6 and case.shape != "pipeline" and dice.random() < 0.5:
        case.who = sorted(dice.sample(everyone, 2))

    case.steps = round(RUN_MS * (1 - case.share) / case.whole_step_ms)
    case.when = list(_draw_when(dice, case))


def _draw_when(dice, case):
    steps, fault = case.steps, case.fault
    if case.pattern == "episode":
        length = round(steps * (1 / 3 if fault.startswith("twice") else dice.uniform(0.25, 0.45)))
        first = dice.randint(steps // 8, steps - length)
        return range(first, first + length)
    if fault == "tenfold_every_50_steps":
        return range(dice.randint(10, 30), steps, 50)
    if fault == "hang_that_ended":
        return [dice.randint(steps // 5, steps * 4 // 5)]
    if case.pattern == "pauses":
        period = steps // dice.randint(2, 2 + min(steps // 25, 2))
        return range(period // 2, steps - 1, period)
    if fault == "growing_span":
        return range(dice.randint(0, steps // 4), steps)
    if fault == "all_slower_from_then_on" or case.pattern == "slow_transfer":
        return range(round(steps * dice.uniform(0.3, 0.6)), steps)
    return range(steps)
