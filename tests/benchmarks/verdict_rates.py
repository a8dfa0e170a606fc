"""How often the verdict is wrong, and how often it finds a real gap."""

from tests.support.simulation import MACHINES, called, false_winners

TRIALS = 5000

if __name__ == "__main__":
    print("| Machine | False winner: decode | TTFT | prefill | total | 5% gap called in 15 rounds | in 30 |")
    print("|---|---|---|---|---|---|---|")
    for name, machine in MACHINES.items():
        shares = (*false_winners(machine, TRIALS).values(), called(machine, TRIALS), called(machine, TRIALS, within=30))
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
