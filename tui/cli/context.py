"""`llmduel context`: a line for each request, then what was found."""

from backends.duel.comparison import context_job
from backends.model.errors import ExitStatus, UsageError
from backends.model.events import ContextProbed
from tui.cli import choices, outcome
from tui.cli.config import Config
from tui.cli.following import ProgressDisplay
from tui.reports.terminal import closing_table

_USUAL_CEILING = 300_000


def run_context(config: Config, names: list[str] | None) -> ExitStatus:
    if not names:
        raise UsageError("No server is named.", "Give one or two, as in `llmduel context ollama#MODEL`.")
    doing = ""
    with choices.new_comparison(config, names, save=False) as comparison, ProgressDisplay(comparison, None) as progress:
        comparison.start(context_job(config.get("up_to", _USUAL_CEILING)))
        for events in progress.batches():
            for event in events:
                if isinstance(event, ContextProbed):
                    doing = event.doing and f"{event.side.upper()}  {event.doing}"
                    if event.done:
                        progress.say(f"{event.side.upper()}  {event.done}")
            progress.show(doing)
    return outcome.report(config, comparison.duel, closing_table(comparison.duel), progress.interrupted)
