"""How often the verdict is wrong, and how often it finds a real gap."""

import statistics
from functools import partial

from tests.benchmarks.bench import main
from tests.support.simulation import (
    MACHINES,
    NOISY_MACHINES,
    STARTED,
    called,
    false_culprits,
    false_effects,
    false_winners,
    right_build,
    starts_taken,
)

TRIALS, TRIALS_OF_MORE_SIDES, SEARCHES = 200, 50, 40
SHOWN = ("plain noise", "drift and outliers", "5% noise")
ROWS = {
    "no gap: a winner on any one figure, at most": lambda machine: max(false_winners(machine, TRIALS).values()),
    "2% gap, inside the tolerance: a winner": partial(called, trials=TRIALS, gap=0.02),
    "5% gap: called in 15 rounds": partial(called, trials=TRIALS, within=15),
    "5% gap: called": partial(called, trials=TRIALS),
    "3 sides, no gap: any winner on one figure, at most": lambda machine: max(
        false_winners(machine, TRIALS_OF_MORE_SIDES, 3).values()
    ),
}
BISECT_ROWS = {
    "bisect, 10% regression: the right build of 64": partial(right_build, trials=SEARCHES),
    "bisect, no regression: any culprit": partial(false_culprits, trials=SEARCHES),
}
START_ROWS = {
    "no gap: a winner, or a sweep's false confirmation": lambda machine: false_winners(machine, TRIALS)["decode_tps"],
    "no gap: any effect in an explanation of three steps": partial(false_effects, trials=TRIALS // 2),
    "10% gap: called": partial(called, trials=TRIALS, gap=0.1),
    "5% gap: called": partial(called, trials=TRIALS // 2),
}


def table(rows, machines):
    print(f"\n| True gap | {' | '.join(machines)} |\n{'|---' * (len(machines) + 1)}|")
    for title, share in rows.items():
        print(f"| {title} | {' | '.join(f'{share(machine):.1%}' for machine in machines.values())} |", flush=True)


def running():
    table(ROWS | BISECT_ROWS, {name: (MACHINES | NOISY_MACHINES)[name] for name in SHOWN})


def started():
    table(START_ROWS | BISECT_ROWS, STARTED)
    for gap in (0, 0.1, 1):
        means = (statistics.fmean(starts_taken(machine, SEARCHES, gap)) for machine in STARTED.values())
        print(f"| {gap:.0%} gap: starts of each side | {' | '.join(f'{mean:.1f}' for mean in means)} |", flush=True)


if __name__ == "__main__":
    main(running, started)
