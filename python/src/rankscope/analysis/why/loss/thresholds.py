"""Every threshold of the method for slow jobs, with the reason for its value."""

# What counts

# A smaller loss is within the error of the method, and is not listed.
LEAST_SHARE = 0.01
# Less than this over a whole run matters to no one, and is what a few time slices of a CPU cost.
LEAST_LOST_NS = 40e6
# Where a log does not say how long the job ran, less than this for each call may be no share of it.
LEAST_LOGGED_NS = 1e6
# With more of its rows missing than this, a rank is not judged: a missing call looks like work.
MAX_MISSING = 0.2

# Jitter and warm-up

# Ranks with equal work differ from step to step by up to this standard deviation on quiet machines,
ORDINARY_JITTER = 0.08
# and by this much in any step, however short: a late wake-up, an interrupt.
JITTER_FLOOR_NS = 0.3e6
# A difference must be this many standard errors, so that chance passes once in 30,000 times.
SIGNIFICANCE = 4.0
# Caches, allocators and autotuners settle within so many steps, and within this share of a run.
WARM_UP_STEPS, WARM_UP_SHARE = 10, 1 / 8
# A start that is faster than the rest is given longer: a crystal takes time to melt.
SETTLING_STEPS = 100
# A first step is still warming up if it takes this many times the later ones.
WARM_UP_FACTOR = 1.25

# Crowded hosts. *Crowding* is how long a typical rank waits for a CPU, for each unit of the rest of
# its time: 1 where two busy ranks share each core. For each unit of it, the scheduler's whims add

# this to a step's ordinary jitter, and a time slice in any step,
CROWDED_JITTER, CROWDED_FLOOR_NS = 0.5, 4e6
# this to the longest wait for a turn,
CROWDED_PAUSE_NS = 30e6
# and this to the work of some ranks, or of all, for as long as they are badly placed.
CROWDED_EXTRA = 0.25
# From this crowding on, a verdict says so.
CROWDED = 0.25

# Patterns

# A pause makes a step take this many times what four in five of its neighbours stay under,
PAUSE_FACTOR, PAUSE_QUANTILE = 1.5, 0.8
# and is longer than the few time slices that a busy scheduler may take from anyone.
LEAST_PAUSE_NS = 10e6
# Pauses in more than this share of the steps, each time on another rank, are `rotating`.
RARE = 0.08
# So are rarer ones that come to this many ranks in turn: they are not those ranks' fault.
TURNS = 5
# Stops in this share of the steps are too many for chance, and show how long a stop is.
OFTEN = 0.25
# A stretch of this many steps is an episode. A shorter one is first tried as a pause.
EPISODE_STEPS = 5
# A rank that is late in this share of the steps, or more, is late throughout.
THROUGHOUT = 0.85
# A rank's or a stage's extra work counts from this share of its peers' work: chips differ by less.
LEAST_EXTRA = 0.03
# No pipeline is cut so badly that a stage has this many times the work of the others.
BEYOND_ANY_STAGE = 2.5
# It is mostly the last that is heavy. Another seldom has this many times the work.
BEYOND_EARLY_STAGE = 1.3
# Drift and slow transfer must at their worst add this share to a step: heat alone adds a few %.
LEAST_SLOWING = 0.1
# Like communicators may differ by the topology, but seldom by this factor,
SLOWER_THAN_SIBLINGS = 2.0
# and it takes three of them to say which is usual.
LEAST_SIBLINGS = 3
# A ring or a tree lets its last member go up to this share of the transfer after its first.
LEAVING_LATER = 0.5
# Tasks differ, so a worker is slow only from this many times the others' time for one.
SLOWER_WORKER = 1.25

# Steps that are long for all ranks

# Usual steps, unlike the quickest of many sizes, are this many, this share of all, and this close.
FEWEST_USUAL, USUAL_SHARE, USUAL_WITHIN = 3, 0.2, 0.15
# A step with less than this part of a long one's extra time is a usual one that strayed.
STRAY = 0.25
# From this share of the steps on, stops begin to hide each other from the search for pauses.
MANY_STOPS = 0.12
# Long steps come and go if no stretch has more than this part of them.
LONGEST_STRETCH = 0.6

# Jobs whose calls do not repeat

# They are cut into this many slices of time.
SLICES = 32
# Some phases are nearly all calls, so lateness in this share of the slices is steady.
LATE_SLICES = 0.3
# The steps that were found must span this share of the calls' time. Set-up may take the rest.
STEPPING = 0.4
# It may take longer if it makes few calls: a step's, and so many more. More are another phase.
SET_UP = 256
# A "step" of so many periods of calls is another phase. Those may take this share of the time.
PHASE_PERIODS, OTHER_PHASES = 8, 0.25
# Steps whose bytes differ by this factor from all others are other work.
OTHER_SIZE = 1.2
# So are the steps after those, if their times differ by this factor, which is beyond any jitter.
OTHER_TIME = 1.5

# Spans

# A span explains a loss when it accounts for this share of it.
EXPLAINS = 0.25
# A span runs beside calls if it ends in the middle of one this often. One that waits never does.
BESIDE = 0.25
# A gap is taken for an untimed wait only where another rank timed this share more work,
LEAST_UNTIMED_WAIT = 0.1
# and if its rank then arrives no later than the rank that it waited for, to within this share.
ARRIVES_WITH = 0.05

# Runs that are judged in parts

# A cut between two parts leaves out up to this many usual steps.
SEAM_STEPS = 3
# What it leaves out beyond them is judged apart, from this share of a part: a tenth of any loss.
LEAST_SEAM = LEAST_SHARE / 10
# It is judged beside so many steps on each side, which are more than any warm-up.
STEPS_BESIDE_A_SEAM = 24
# Steps of two parts are alike if their calls and bytes differ too little to feign a slowing.
ALIKE_STEPS = LEAST_SLOWING / 2
# Every pattern can show in so many steps. Where none were found, a step may have so many calls.
STEPS_A_PART, CALLS_A_STEP = 32, 256
# For the sake of memory, no more parts than this are judged as one.
MOST_PARTS = 16
