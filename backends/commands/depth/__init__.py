"""`llmduel sweep --over depth=...`: one context that is filled step by step, and measured at each step."""

from collections.abc import Iterator, Mapping

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.fail_on import AT_THE_LIMIT, Gap
from backends.analysis.findings import Rule
from backends.commands import Command
from backends.commands.depth import findings
from backends.commands.depth.curve import recall
from backends.commands.depth.part import DepthPoint, at_depth, has_failed
from backends.commands.depth.reuse import reuse
from backends.commands.sweep.points import portrait_of
from backends.model.observations import Finding

_OWN_RULES: dict[str, Rule] = {
    **{code: findings.of_every_round(code) for code in ("truncated", "rejected_too_long", *AT_THE_LIMIT)},
    "workload_too_long": findings.workload_too_long,
    "setting_ignored": findings.setting_ignored,
    "cache_missed": findings.cache_missed,
    "needle_missed": findings.needle_missed,
    "reply_loops": findings.reply_loops,
}
_ON_PURPOSE = ("cached_prefill", "prefix_changed")
"""Each request reuses the cache, and changes the end of the one before."""


class Depth(Command):
    step = DepthPoint

    def portrait(self, experiment: Experiment) -> Duel:
        return portrait_of(experiment)

    def rules(self, duel: Duel) -> Mapping[str, Rule]:
        rules = {code: _OWN_RULES.get(code, rule) for code, rule in super().rules(duel).items()}
        left_out = list(_ON_PURPOSE)
        if not at_depth(duel).point.first:
            # Attention also costs arithmetic, so a sound set-up falls ever further below its memory's ceiling.
            left_out.append("below_ceiling")
        return {code: rule for code, rule in rules.items() if code not in left_out}

    def placed(self, finding: Finding, duel: Duel) -> Finding | None:
        if finding.code == "workload_too_long" and not at_depth(duel).point.combination:
            return finding
        return super().placed(finding, duel)

    def gaps(self, experiment: Experiment) -> Iterator[Gap]:
        for condition in _ON_PURPOSE:
            yield Gap(condition, "a depth curve reuses the cache on purpose")
        yield from (gap for gap in super().gaps(experiment) if gap.condition not in ("cache_missed", "needle_missed"))
        parts = list(map(at_depth, experiment.parts))
        for side in experiment.duel.sides:
            if all(reuse(part, side).reused is None for part in parts):
                yield Gap("cache_missed", f"neither {side.upper()}'s counts nor its prefill times tell")
            if all(recall(part, side) is None for part in parts):
                yield Gap("needle_missed", f"{side.upper()} did not repeat the code at the shallowest depth")

    def failed(self, experiment: Experiment) -> bool:
        return any(has_failed(run) for part in experiment.parts for run in part.runs)


COMMAND = Depth()
