"""The conditions that `--fail-on` takes."""

from collections.abc import Iterable

from backends.analysis.findings import RULES, findings
from backends.analysis.metrics import DECODE
from backends.analysis.state import Duel
from backends.analysis.verdicts import verdict

_BY_OUTCOME = {"a": "slower", "undecided": "undecided"}
CONDITIONS = (*RULES, *_BY_OUTCOME.values())


def conditions_held(duel: Duel, conditions: Iterable[str]) -> list[str]:
    held = {finding.code for finding in findings(duel)} | {_BY_OUTCOME.get(verdict(duel, DECODE).outcome)}
    return [condition for condition in dict.fromkeys(conditions) if condition in held]
