"""`llmduel watch`: stands between an app and its server, and diagnoses each request."""

from collections.abc import Iterator, Mapping

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.fail_on import AT_THE_LIMIT, CONDITIONS, Gap, duel_gaps, for_each
from backends.analysis.findings import Rule
from backends.commands import Command
from backends.commands.watch.findings import rules_of
from backends.commands.watch.requests import Requests, Watching
from backends.commands.watch.totals import FLAGS, Watch
from backends.model.errors import Failure
from backends.model.reasons import PassCause

_BY_TOTALS = ("truncated", "bad_tool_call", *AT_THE_LIMIT)
_BY_EMBEDDINGS = ("truncated", "rejected_too_long")
_UNSEEN = (PassCause.UNREADABLE, PassCause.DROPPED, PassCause.FAULT)


class WatchCommand(Command):
    step = Watching
    not_comparable = Failure(
        "is a watch, whose requests differ too much for their speeds to be compared.",
        "`llmduel report` gives its findings. To compare servers on its requests: "
        "`llmduel run A B --workload RECORDING`.",
    )

    def rules(self, duel: Duel) -> Mapping[str, Rule]:
        assert isinstance(duel, Requests)
        return rules_of(duel)

    def gaps(self, experiment: Experiment) -> Iterator[Gap]:
        duel = experiment.duel
        assert isinstance(duel, Requests)
        if not duel.measured():
            checked = _BY_EMBEDDINGS if duel.watch.embeddings.inputs else ()
            yield from for_each({*CONDITIONS} - {*checked}, "no prompt was sent")
        yield from for_each({*CONDITIONS} - {*rules_of(duel)}, "it does not apply to a watch")
        yield from _watch_gaps(duel.watch)
        # What a single request can lack is told from the totals, as only the latest runs are at hand.
        yield from (gap for gap in duel_gaps(duel) if gap.condition not in _BY_TOTALS)

    def failed(self, experiment: Experiment) -> bool:
        """Always false: a request that fails is the app's business, and the watch goes on."""
        return False


def _watch_gaps(watch: Watch) -> Iterator[Gap]:
    of = f"of {watch.requests:,}"
    if watch.unchecked:
        reason = f"{watch.unchecked:,} {of} prompts could not be checked ({watch.doubt})"
        yield Gap("truncated", reason, fails=watch.unchecked >= watch.requests)
    states = watch.embeddings.states
    if unchecked := states["unknown"]:
        reason = f"{unchecked:,} of {states.total():,} embedding requests could not be checked"
        yield Gap("truncated", reason, fails=unchecked == states.total() and not watch.requests)
    if not watch.with_tools:
        yield Gap("bad_tool_call", "no request that offered tools was finished")
    if watch.without_context:
        reason = f"the context use of {watch.without_context:,} {of} requests is not known"
        yield from for_each(AT_THE_LIMIT, reason, fails=watch.without_context >= watch.requests)
    if unseen := sum(count for (cause, _), count in watch.passed.items() if cause in _UNSEEN):
        yield from for_each(FLAGS, f"llmduel could not read {unseen:,} of the app's requests", fails=False)


COMMAND = WatchCommand()
