"""The table of where a prompt's tokens go, which stays short however many parts there are."""

from backends.analysis.prompts.token_use import PartUse, parts_of, total
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from tui import wording
from tui.reports.tables import Row, Table

_NAME_CHARS = 40
_LARGE_SHARE = 0.07


def token_table(run: Run, private: bool, most_rows: int) -> Table:
    """Where the tokens of a run's prompt go. Rows of parts that were lost are of the kind `differs`."""
    check, parts = check_prompt(run), parts_of(run)
    # The template and the total would be what is left of an estimate that the server's count has disproved.
    disproved = bool(run.request and check.underestimated)
    # Only a server's own count of a prompt has its images in it.
    template = "template and images" if run.prompt.images and check.exact else "template"
    rows = []
    for group in _folded(parts, most_rows):
        if disproved and group[0].kind == "template":
            continue
        fate = group[0].fate
        size = _size(total(group), not any(part.estimated for part in group), check.context)
        rows.append(Row((_name(group, private) or template, *size, fate.words), "differs" if fate.lost else "main"))
    if parts and not disproved:
        size = _size(total(parts), check.exact and total(parts) == check.sent, check.context)
        rows.append(Row(("total", *size, "")))
    notes = [f"context length {check.context:,}" if check.context else "context length not known"]
    if disproved:
        notes.append(f"the server read {check.read:,} with its template")
    if any(part.estimated for part in parts):
        notes.append("~ is an estimate")
    if run.prompt.images:
        notes.append("an image's tokens are not known, and are not in its row")
    return Table(("part", "tokens", "of context", "state"), rows, range(1, 3), " · ".join(notes))


def _size(tokens: int, exact: bool, context: int | None) -> tuple[str, str]:
    """The cells for a number of tokens, and for its share of the context length."""
    count = f"{wording.about(exact)}{tokens:,}"
    if not context:
        return count, wording.DASH
    return count, "<1%" if 0 < tokens * 100 < context else f"{tokens / context:,.0%}"


def _folded(parts: list[PartUse], most_rows: int) -> list[list[PartUse]]:
    """Large parts and the last message keep their own rows. Between them, parts of one kind and fate share one."""
    if len(parts) <= most_rows:
        return [[part] for part in parts]
    largest = sorted(parts, key=lambda part: -part.tokens)[: most_rows // 4]
    least = _LARGE_SHARE * total(parts)
    last_message = next(part for part in reversed(parts) if part.kind in ("message", "tool"))
    alone = {last_message, *(part for part in largest if part.tokens > least)}
    groups: dict[tuple[object, ...], list[PartUse]] = {}
    stretch = 0
    for part in parts:
        if part in alone:
            groups[(part,)] = [part]
            stretch += 1
        else:
            groups.setdefault((stretch, part.kind, part.role == "system", part.fate), []).append(part)
    return list(groups.values())


def _name(group: list[PartUse], private: bool) -> str:
    """The name of a row's parts. Empty for the template."""
    first, last = group[0], group[-1]
    if first.kind == "marker":
        return "llmduel's cache marker"
    if first.index is None or last.index is None:
        return ""
    images = sum(part.images for part in group)
    pictured = f" + {wording.plural(images, 'image')}" if images else ""
    if len(group) > 1:
        some = "" if last.index - first.index + 1 == len(group) else f"{len(group):,} of "
        return f"{some}{first.kind}s {first.index + 1}–{last.index + 1}{pictured}"
    tool = "" if private else wording.one_line(first.tool or "", _NAME_CHARS)
    if first.kind == "tool":
        return f"tool {tool or first.index + 1}"
    return f"{first.index + 1}. {_role(first)} {tool}".rstrip() + pictured


def _role(message: PartUse) -> str:
    if message.role == "tool":
        return "result"
    return "call" if message.tool else wording.one_line(message.role or "", 20)
