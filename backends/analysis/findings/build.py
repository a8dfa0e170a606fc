"""Findings on whether a server's build suits the machine."""

from collections.abc import Iterator

from backends.analysis.conversation import listed
from backends.analysis.state import Duel
from backends.model.observations import Finding
from backends.model.requests import Side
from backends.model.setup import SetupKey


def generic_build(duel: Duel) -> Iterator[Finding]:
    faults = {side: fault for side in duel.setups if (fault := _fault(duel, side))}
    for side, fault in faults.items():
        alike = listed(f"{each.upper()}'s" for each in sorted(faults) if faults[each] == fault)
        advice = "Build it on this machine, or use a release that was made for this hardware."
        detail = "It can be several times slower than the same engine built for this machine."
        yield Finding("generic_build", side, "warning", f"{alike} build {fault}.", advice, detail)


def _fault(duel: Duel, side: Side) -> str:
    seen, faults = duel.setups[side], []
    if seen.sees_gpu is False and duel.readings and duel.readings[-1].has_gpus(side):
        faults.append("has no working back end for this machine's GPU")
    if seen.unused_cpu_features and seen.cpu_share != 0 and seen.setup.get(SetupKey.GPU_LAYERS) != "all":
        faults.append(f"was compiled without {', '.join(seen.unused_cpu_features)}, which this CPU has")
    return ", and ".join(faults)
