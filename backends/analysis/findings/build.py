"""Findings on whether a server's build suits the machine."""

from collections.abc import Iterator

from backends.analysis.state import Duel
from backends.model.observations import Finding
from backends.model.setup import SetupKey


def generic_build(duel: Duel) -> Iterator[Finding]:
    for side, seen in duel.setups.items():
        faults = []
        if seen.sees_gpu is False and duel.readings and duel.readings[-1].has_gpus(side):
            faults.append("has no working back end for this machine's GPU")
        if seen.unused_cpu_features and seen.cpu_share != 0 and seen.setup.get(SetupKey.GPU_LAYERS) != "all":
            faults.append(f"was compiled without {', '.join(seen.unused_cpu_features)}, which this CPU has")
        if faults:
            message = f"{side.upper()}'s build {', and '.join(faults)}."
            advice = "Build it on this machine, or use a release that was made for this hardware."
            detail = "It can be several times slower than the same engine built for this machine."
            yield Finding("generic_build", side, "warning", message, advice, detail)
