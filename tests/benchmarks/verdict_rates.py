"""How often the verdict is wrong, and how often it finds a real gap."""

from tests.support.simulation import MACHINES, NOISY_MACHINES, called, false_winners

TRIALS = 5000

if __name__ == "__main__":
    machines = MACHINES | NOISY_MACHINES
    rows = {
        "no gap: a winner on any one metric, at most": lambda machine: max(false_winners(machine, TRIALS).values()),
        "2% gap, inside the tolerance: a winner": lambda machine: called(machine, TRIALS, gap=0.02, within=30),
        "5% gap: called in 15 rounds": lambda machine: called(machine, TRIALS),
        "5% gap: called in 30": lambda machine: called(machine, TRIALS, within=30),
        "8% gap: called in 10": lambda machine: called(machine, TRIALS, gap=0.08, within=10),
    }
    print(f"| True gap | {' | '.join(machines)} |\n{'|---' * (len(machines) + 1)}|")
    for title, share in rows.items():
        print(f"| {title} | {' | '.join(f'{share(machine):.1%}' for machine in machines.values())} |", flush=True)
