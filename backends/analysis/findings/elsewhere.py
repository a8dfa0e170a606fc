"""The finding on a model that its server does not run itself."""

from collections.abc import Iterator

from backends.analysis.duel import Duel
from backends.model.observations import Finding


def runs_elsewhere(duel: Duel) -> Iterator[Finding]:
    for side in duel.sides:
        backends = [run.backend for run in duel.runs if run.side == side] or [duel.backends.get(side)]
        hosts = [backend.remote_host for backend in backends if backend and backend.remote_host]
        if not hosts:
            continue
        message = f"{side.upper()}'s model runs on {hosts[0]}, so its prompts are sent there."
        detail = "Its times include the network, and this machine's sensors say nothing about it."
        if not (duel.step.observed or duel.context_reports):
            detail += " It gets no warm-up and no test prompt."
        advice = "To measure this machine, use a model that `ollama list` shows with a size."
        yield Finding("runs_elsewhere", side, "warning", message, advice, detail)
