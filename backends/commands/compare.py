"""An old recording against a new one. Their rounds are not paired, so each side is two samples."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import replace

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.prompts.conversation import listed
from backends.analysis.run import Run
from backends.analysis.setups.labels import label
from backends.analysis.setups.side_by_side import Unset, setup
from backends.analysis.speed.fairness import Sample, objection, objection_to_any_ratio
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import judged_figures
from backends.analysis.speed.judging import Rule, Undecided, Verdict, decide
from backends.analysis.speed.pairing import counts, measures, usual_common_length
from backends.analysis.speed.same_work import Basis, basis_of, common_length, length, on_footing
from backends.analysis.speed.stats import difference_interval, widened
from backends.analysis.speed.summary import summarise
from backends.analysis.speed.unfair import Unfair
from backends.analysis.speed.verdicts import Loss, asked_figures, losses_among
from backends.commands import command_of
from backends.model.errors import UsageError
from backends.model.requests import Prompt, Side

AGES = ("old", "new")


def _setup(sample: Sample) -> dict[str, str]:
    backend = sample.part.backends.get(sample.side)
    server = {name: value for name in ("engine", "version", "api") if (value := getattr(backend, name, None))}
    typed = dict.fromkeys(("args", "env"), "none") if backend and backend.origin else {}
    return server | typed | setup(sample.part, sample.side)


def _unsent(sample: Sample) -> dict[str, str]:
    """The sample's request settings, each as a side shows it that was not given that setting."""
    sent = sample.part.started.settings[sample.side] if sample.part.started else {}
    return {name: Unset.DEFAULT.value for name in _setup(sample) if name in sent}


class Difference(Struct, frozen=True):
    name: str
    old: str
    new: str


class Match(Struct, frozen=True):
    old: Sample
    new: Sample
    verdicts: dict[str, Verdict]
    """The verdict on new / old for each figure. The old recording stands in A's place, and the new one in B's."""

    @property
    def settings(self) -> list[Difference]:
        old, new = _setup(self.old), _setup(self.new)
        return differing(_unsent(self.new) | old, _unsent(self.old) | new) if old and new else []

    @property
    def other_losses(self) -> list[Loss]:
        """The figures that the new duel was not about, and on which either recording clearly loses."""
        old, new = (summarise(sample.part, sample.side) for sample in (self.old, self.new))
        return list(losses_among(self.verdicts, asked_figures(self.new.part), old, new))

    @property
    def same_prompts(self) -> bool:
        old, new = self.old.prompts, self.new.prompts
        return len(old) == len(new) and all(prompt in old for prompt in new)


def matches(old: Experiment, new: Experiment, tolerance: float) -> list[Match]:
    parts = _matched_parts(old, new)
    # A side that did not start has no label to be known by.
    sides = matched_sides(*max(parts, key=lambda pair: sum(len(part.backends) for part in pair)))
    samples = [(Sample(then, a, "old"), Sample(now, b, "new")) for then, now in parts for a, b in sides.items()]
    found = []
    for then, now in samples:
        verdicts = {figure.key: _verdict(then, now, figure, tolerance, len(samples)) for figure in judged_figures()}
        found.append(Match(then, now, verdicts))
    return found


def matched_sides(old: Duel, new: Duel) -> dict[Side, Side]:
    """The new side for each old one. They match by label, as the order may have changed, and otherwise by letter."""
    then = [label(old, side) for side in old.sides]
    now = [label(new, side) for side in new.sides]
    found = {}
    for side, name in zip(old.sides, then, strict=True):
        if then.count(name) == 1 and now.count(name) == 1:
            found[side] = new.sides[now.index(name)]
    taken = {*found, *found.values()}
    found |= {side: side for side in old.sides if side in new.sides and side not in taken}
    return dict(sorted(found.items()))


def _matched_parts(old: Experiment, new: Experiment) -> list[tuple[Duel, Duel]]:
    for age, experiment in zip(AGES, (old, new), strict=True):
        if refusal := command_of(experiment).not_comparable:
            raise UsageError(f"The {age} recording {refusal.summary}", refusal.advice)
    if type(old.step) is not type(new.step) or set(old.step.varied) != set(new.step.varied):
        raise UsageError(
            f"The old recording is {_kind(old)}, and the new one is {_kind(new)}.",
            "Give two single duels, or two sweeps with the same keys.",
        )
    then, now = (command_of(each).comparable_parts(each) for each in (old, new))
    shared = [(a, b) for a in then for b in now if a.step.value_of("a") == b.step.value_of("a")]
    if not shared:
        keys = listed(old.step.varied)
        raise UsageError(f"The two sweeps have no value of {keys} in common.", "Run one again with the other's --over.")
    return shared


def _kind(experiment: Experiment) -> str:
    if not experiment.step.varied:
        return "a single duel"
    sides = len(experiment.parts[0].sides)
    return f"a sweep over {listed(experiment.step.varied)} on {sides} side{'s' if sides > 1 else ''}"


def differing(old: dict[str, str], new: dict[str, str]) -> list[Difference]:
    """The values that differ. What only one recording knows is no difference."""
    return [Difference(name, value, new[name]) for name, value in old.items() if new.get(name, value) != value]


def method(duel: Duel) -> dict[str, str]:
    started = duel.started
    return {"mode": started.mode, "cache": started.cache, "workload": started.workload or "none"} if started else {}


def _verdict(old: Sample, new: Sample, figure: JudgedFigure, tolerance: float, comparisons: int) -> Verdict:
    judged, samples = Verdict("undecided"), (old, new)
    shared = [prompt for prompt in old.prompts if prompt in new.prompts]
    runs = {sample.name: _balanced(sample, shared, figure) for sample in samples}
    pairs = list(zip(*runs.values(), strict=False))
    if unfair := objection_to_any_ratio(figure, samples, pairs):
        return judged.undecided(*unfair)
    failed = [each.name for each in samples if not runs[each.name] and any(run.failed for run in each.runs)]
    if failed:
        return judged.undecided(Undecided.FAILED, *failed)
    basis = basis_of(figure, pairs)
    then, now = _logarithms(runs["old"], runs["new"], figure, basis)
    if then and now:
        gap = statistics.fmean(now) - statistics.fmean(then)
        interval = difference_interval(then, now, comparisons)
        luck = math.hypot(*(_luck_of_starts(sample, figure) for sample in samples))
        rule = Rule(max(tolerance, figure.unasked_tolerance), figure.higher_is_better)
        judged = decide(gap, interval, rule)
        if interval and luck and judged.has_winner:
            judged = decide(gap, widened(interval, luck, comparisons), rule)
        judged = replace(judged, basis=basis, common_length=usual_common_length(pairs, figure, basis))
    else:
        judged = judged.undecided(Undecided.NOT_MEASURABLE if pairs else Undecided.TOO_FEW_ROUNDS)
    if unfair := objection(figure, samples, pairs, basis):
        return judged.undecided(*unfair)
    if pairs and not shared:
        return judged.undecided(Unfair.OTHER_PROMPTS)
    redrafted = [each.name for each in samples if not all(measures(run, figure) for run in each.runs)]
    if redrafted and judged.cause is Undecided.TOO_FEW_ROUNDS:
        return judged.undecided(Unfair.DRAFTS_REPEATED, *redrafted)
    # A recording that is over will bring no more rounds.
    return replace(judged, cause=Undecided.TOO_NOISY) if judged.cause is Undecided.TOO_EARLY else judged


def _luck_of_starts(sample: Sample, figure: JudgedFigure) -> float:
    """The standard deviation that the starts of a server which llmduel started may add to its mean."""
    return figure.between_starts / math.sqrt(sample.part.starts) if sample.is_started else 0


def _logarithms(old: list[Run], new: list[Run], figure: JudgedFigure, basis: Basis) -> tuple[list[float], list[float]]:
    """The logarithm of each run's figure, over the length that its prompt's replies usually reached in both."""

    def logarithms(runs: list[Run]) -> Iterator[float]:
        for run in runs:
            lengths = ([length(each, basis) for each in sample if each.prompt == run.prompt] for sample in (old, new))
            up_to = common_length([statistics.median(each) for each in lengths if each])
            if value := on_footing(run, figure, basis, up_to):
                yield math.log(value)

    return list(logarithms(old)), list(logarithms(new))


def _balanced(sample: Sample, prompts: list[Prompt], figure: JudgedFigure) -> list[Run]:
    """The sample's runs, as many of each prompt, so that another mix of prompts does not pass for another speed."""
    runs = [run for run in sample.runs if counts(run) and measures(run, figure)]
    by_prompt = [[run for run in runs if run.prompt == prompt] for prompt in prompts] or [runs]
    return [run for cycle in zip(*by_prompt, strict=False) for run in cycle]
