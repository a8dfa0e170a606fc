"""How often the verdict is wrong, and how often it finds a real gap."""

from functools import partial

from tests.support.simulation import (
    MACHINES,
    NOISY_MACHINES,
    called,
    false_culprits,
    false_winners,
    right_build,
    searches,
)

TRIALS, TRIALS_OF_MORE_SIDES = 1000, 200
ROWS = {
    "no gap: a winner on any one metric, at most": lambda machine: max(false_winners(machine, TRIALS).values()),
    "2% gap, inside the tolerance: a winner": partial(called, trials=TRIALS, gap=0.02, within=30),
    "5% gap: called in 15 rounds": partial(called, trials=TRIALS),
    "5% gap: called in 30": partial(called, trials=TRIALS, within=30),
    "8% gap: called in 10": partial(called, trials=TRIALS, gap=0.08, within=10),
}
for count in (3, 8):
    ROWS[f"{count} sides, no gap: any winner on one metric, at most"] = lambda machine, sides=count: max(
        false_winners(machine, TRIALS_OF_MORE_SIDES, sides).values()
    )
    ROWS[f"{count} sides, 5% gap: called in 15 rounds"] = partial(called, trials=TRIALS_OF_MORE_SIDES, sides=count)
ROWS |= {
    "bisect, 10% regression: the right build of 64": partial(right_build, trials=TRIALS),
    "bisect, 10% regression: wrongly called only a part": lambda machine: (
        sum(each.partial for each, _ in searches(machine, TRIALS)) / TRIALS
    ),
    "bisect, 10% regression: a wrong build confirmed": lambda machine: (
        sum(each.outcome == "found" and each.bounds[1] != at for each, at in searches(machine, TRIALS)) / TRIALS
    ),
    "bisect, no regression: any culprit": partial(false_culprits, trials=TRIALS),
}

if __name__ == "__main__":
    machines = MACHINES | NOISY_MACHINES
    print(f"| True gap | {' | '.join(machines)} |\n{'|---' * (len(machines) + 1)}|")
    for title, share in ROWS.items():
        print(f"| {title} | {' | '.join(f'{share(machine):.1%}' for machine in machines.values())} |", flush=True)
