"""The conditions that `--fail-on` takes."""

from collections.abc import Iterable

from backends.analysis.findings import RULES, findings
from backends.analysis.metrics import DECODE
from backends.analysis.state import Duel
from backends.analysis.verdicts import verdict

CONDITIONS = (*RULES, "slower", "undecided")


def conditions_held(duel: Duel, conditions: Iterable[str]) -> dict[str, str]:
    """Each with what was seen. In a sweep, one point is enough."""
    held = {finding.code: finding.message for finding in reversed(findings(duel))}
    for part in duel.parts:
        decode = verdict(part, DECODE)
        if decode.outcome == "a":
            held["slower"] = f"B decodes at {decode.ratio:.2f} times A's speed."
        elif decode.outcome == "undecided":
            held["undecided"] = f"No verdict on decode speed: {decode.reason}."
    return {condition: held[condition] for condition in conditions if condition in held}
