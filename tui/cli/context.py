"""`llmduel context`: a line for each request, then what was found."""

from backends.analysis.state import Duel
from backends.errors import UsageError
from backends.events import SurveyAdvanced
from tui.cli import choices, outcome
from tui.cli.config import Config
from tui.cli.following import Following
from tui.cli.statuses import Status
from tui.reports.survey import survey_report

_USUAL_CEILING = 300_000


def run_context(config: Config, names: list[str] | None) -> Status:
    if not names:
        raise UsageError("No server is named.", "Give one or two, as in `llmduel context ollama#MODEL`.")
    duel, doing = Duel(), ""
    with choices.new_session(config, names, save=False) as session, Following(session, duel, None) as following:
        session.survey(config.get("up_to", _USUAL_CEILING))
        for events in following.beats():
            for event in events:
                if isinstance(event, SurveyAdvanced):
                    doing = event.doing and f"{event.side.upper()}  {event.doing}"
                    if event.done:
                        following.say(f"{event.side.upper()}  {event.done}")
            following.show(doing)
    return outcome.report(config, duel, survey_report(duel), following.interrupted)
