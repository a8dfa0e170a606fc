"""Which combination is the best, and what the confirming duel showed, in sentences."""

from collections.abc import Iterator

from backends.analysis.speed.figure import Footing
from backends.analysis.speed.figures import DECODE
from backends.analysis.speed.same_work import Basis
from backends.analysis.speed.verdicts import asked_figures, verdict
from backends.commands.tune.ranking import Combination, Ranking, winner
from backends.commands.tune.ties import is_tie
from backends.model.observations import settings_text
from tui import wording
from tui.reports.gaps import gap_clause, reversed_verdict, signed, sureness
from tui.reports.headline import loss_sentences, ruled_out
from tui.wording import one_line


def name_of(combination: Combination) -> str:
    return one_line(settings_text(combination.settings))


def answer(ranking: Ranking) -> str:
    if not ranking.order:
        return "No combination can be ranked."
    best, *others = map(name_of, ranking.final)
    figure = ranking.figure
    on = "" if figure is DECODE else f" in {figure.title}"
    leading = "Fastest" if figure.verb == "is" else "Least"
    if not (judged := ranking.verdict):
        return f"{leading}{on}, but not confirmed: {best}." if others else f"Only {best} can be ranked."
    if ranking.confirmed:
        towards_the_best = judged if judged.outcome == "b" else reversed_verdict(judged)
        gap = gap_clause(figure, towards_the_best, "it", others[0])
        return f"The best is {best}: {gap}{sureness(towards_the_best)}."
    if ranking.tie_break:
        breaker, _ = ranking.tie_break
        if judged.outcome == "same":
            return f"Best: {best}. It ties with {others[0]} in {figure.title}, and wins on {breaker.title}."
        tied = f"cannot be told apart from {others[0]} in {figure.title}{ruled_out(judged)}"
        return f"Best: {best}, as it wins on {breaker.title}. It {tied}."
    if judged.outcome == "same":
        return f"A tie: {best} and {others[0]} have the same {figure.title}."
    if judged.has_winner:
        # The challenger lost, so the tie of the best two stands.
        tied = next(name_of(each) for each in ranking.order if each is not ranking.final[0])
        return f"No confirmed best: {best} and {tied} were not told apart in {figure.title}."
    if is_tie(judged):
        return f"No confirmed best: {best} and {others[0]} cannot be told apart{on}{ruled_out(judged)}."
    return f"{leading}{on}, but not confirmed: {best}."


def losses(ranking: Ranking) -> list[str]:
    """What else the confirmation showed of the finalists. The headline has any figure that broke a tie."""
    if not (duel := ranking.confirmation) or not duel.ended:
        return []
    names = {side: name_of(each) for side, each in ranking.finalists.items()}
    best = winner(duel)
    said = [sentence for sentence in loss_sentences(duel, names) if sentence.startswith(f"{names[best]} loses")]
    for figure in asked_figures(duel)[1:]:
        if (judged := verdict(duel, figure)).has_winner and judged.outcome != best:
            said.append(f"{names[best]} loses on {figure.title}.")
    return said


def details(ranking: Ranking) -> Iterator[str]:
    if ranking.basis is Basis.TEXT and ranking.figure.footing is not Footing.AS_MEASURED:
        yield "The models' tokens differ in size, so they are ranked by text per second, and not by tok/s."
    if (duel := ranking.confirmation) and (judged := ranking.verdict):
        rounds = wording.plural(len({run.started.round for run in duel.measured()}), "round")
        if ranking.confirmed:
            yield f"A fresh duel of {rounds} confirmed that."
        elif judged.ratio:
            yield f"In a fresh duel of {rounds}, the leader was at {signed(judged.ratio)}%{sureness(judged)}."
        if ranking.tie_break:
            breaker, on_breaker = ranking.tie_break
            yield f"{gap_clause(breaker, on_breaker, 'The leader', 'the runner-up')}{sureness(on_breaker)}."
        elif judged.outcome == "a":
            yield f"That reverses the ranking, in which {name_of(ranking.order[0])} led."
        elif judged.outcome == "undecided":
            yield f"The duel gave no verdict: {judged.reason}."
        if ranking.retried:
            yield "With both up, one failed, swapped or left the GPU, so the duel was run again, one at a time."
    if ranking.order and (unseen := ranking.final[0].unconfirmed):
        yield f"llmduel cannot see whether {one_line(', '.join(unseen))} took effect."
