"""`llmduel quality`: whether each side's output is still as good as A's."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.fail_on import CONDITIONS, GRADES, NEED_TWO_SIDES, Gap, for_each, hidden_hosts, prompt_gaps
from backends.analysis.findings import RULES, Rule
from backends.commands import Command
from backends.commands.quality.findings import quality_damaged, quality_shifted
from backends.commands.quality.grades import QualityCheck, qualities
from backends.commands.quality.job import quality_job
from backends.duel.comparison import Job
from backends.duel.plan import Plan
from backends.model.errors import Failure

_RULES: dict[str, Rule] = {
    **{code: RULES[code] for code in ("truncated", "rejected_too_long", "runs_elsewhere", "workload_too_long")},
    "quality_damaged": quality_damaged,
    "quality_shifted": quality_shifted,
}
"""No others apply: nothing is timed, and the sides are meant to differ."""


class Quality(Command):
    step = QualityCheck
    not_comparable = Failure(
        "is a quality check. Its runs are not timed, so it has no speed to compare.",
        "`llmduel report` gives its grades. For speed, give two recordings of `llmduel run`.",
    )

    def screen_job(self, usual: Plan, raw: bool) -> Job:
        """The plan has no prompt, so that the check sends its own."""
        return quality_job(replace(usual, rounds=None))

    def rules(self, duel: Duel) -> Mapping[str, Rule]:
        return _RULES

    def held(self, experiment: Experiment) -> dict[str, str]:
        ungraded = _ungraded(experiment.duel)
        return {"undecided": f"{ungraded}."} if ungraded else {}

    def gaps(self, experiment: Experiment) -> Iterator[Gap]:
        duel = experiment.duel
        if not duel.judged():
            yield from for_each(CONDITIONS, "no prompt was sent")
        if not duel.candidates:
            yield from for_each(NEED_TWO_SIDES, "it needs two sides or more")
        yield from for_each({*CONDITIONS} - {*_RULES, "undecided"}, "it does not apply to a quality check")
        if ungraded := _ungraded(duel):
            yield from for_each(GRADES, ungraded)
        yield from hidden_hosts(duel)
        for side in duel.sides:
            yield from prompt_gaps(side, duel.judged(side))


def _ungraded(duel: Duel) -> str:
    unknown = (each for each in qualities(duel).values() if each.reason)
    return "; ".join(f"{each.side.upper()} has no grade ({each.reason_text})" for each in unknown)


COMMAND = Quality()
