"""One run as a line of progress."""

from rich.text import Text

from backends.analysis.duel import Duel
from backends.analysis.prompts.lost_text import shifted_tokens
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.analysis.speed.figures import MEMORY
from backends.analysis.speed.verdicts import asked_figures
from backends.model.events import now
from backends.model.requests import Side
from tui import wording
from tui.colours import ON_EITHER
from tui.reports.view import View


def is_settled(duel: Duel, run: Run) -> bool:
    """Whether nothing more will be learnt of the run."""
    return run.ended is not None and (run.counted is not None or not (run.ok and run.timed) or duel.ended is not None)


def run_line(view: View, duel: Duel, run: Run, names: dict[Side, str], start: str) -> Text:
    name = (names[run.side].ljust(max(map(len, names.values()))), ON_EITHER[run.side])
    line = Text.assemble(f"{start}{wording.round_name(run):<9} ", name, "  ")
    if run.ended and not run.ok:
        said = run.failure and run.failure.message
        return line + wording.one_line(said or "cancelled")
    if not run.timed:
        return line + f"{metrics.output_tokens(run):>4,} tok  {wording.one_line(run.prompt.kind, 40)}".rstrip()
    if not run.stream.chunks:
        doing = "model load and prefill" if run.side in duel.loading else "prefill"
        return line + f"{doing}, {now() - (run.sent_t or run.started.t):.0f} s"
    exact = metrics.output_tokens_exact(run)
    parts = [
        f"TTFT {wording.duration(metrics.ttft_ms(run)):>8}",
        f"{wording.rate(metrics.decode_tps(run), exact):>6} tok/s",
        f"{wording.about(exact) + format(metrics.output_tokens(run), ','):>4} tok",
    ]
    if (view.shows_memory or MEMORY in asked_figures(duel)) and (used := metrics.memory_bytes(run)):
        parts.append(wording.size(used))
    if load_ms := run.load_ms:
        parts.append(f"load {wording.duration(load_ms)}")
    if run.counted and run.started.purpose == "measured":
        state, detail = wording.prompt_flag(check := check_prompt(run))
        parts.append(f"{state} {detail}" if check.state == "truncated" else state)
        parts += ["context shifted"] if shifted_tokens(run) else []
    return line + "  ".join([*parts, *(["model loaded"] if run.loaded_model else [])])
