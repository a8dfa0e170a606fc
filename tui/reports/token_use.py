"""The table of where a prompt's tokens go, which stays short however many parts there are."""

from backends.analysis.prompts.token_use import PartUse, parts_of, total
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from tui import wording
from tui.reports.tables import Row, Table

_NAME_CHARS = 40
_LARGE_SHARE = 0.07


def token_table(run: Run, private: bool, most_rows: int) -> Table:
    """Rows of parts that were lost are of the kind `differs`."""
    check, parts = check_prompt(run), parts_of(run)
    # Its template and total would be what is left of an estimate that the server's count has disproved.
    whole = not (run.request and check.underestimated)

    def row(name: str, group: list[PartUse], estimated: bool, state: str) -> Row:
        about, tokens = wording.about(not estimated), total(group)
        share = f"{tokens / check.context:,.0%}" if check.context else wording.DASH
        share = "<1%" if tokens and check.context and tokens * 100 < check.context else share
        return Row((name, f"{about}{tokens:,}", share, state), "differs" if state and group[0].fate.lost else "main")

    images = bool(run.prompt.images)
    # Only a server's own count of a prompt has its images in it.
    template = "template and images" if images and check.exact else "template"
    rows = [
        row(_name(group, private) or template, group, any(part.estimated for part in group), group[0].fate.words)
        for group in _folded(parts, most_rows)
        if whole or group[0].kind != "template"
    ]
    notes = (
        f"context length {check.context:,}" if check.context else "context length not known",
        "" if whole else f"the server read {check.read:,} with its template",
        "~ is an estimate" if any(part.estimated for part in parts) else "",
        "an image's tokens are not known, and are not in its row" if images else "",
    )
    rows += [row("total", parts, not check.exact or total(parts) != check.sent, "")] if parts and whole else []
    return Table(("part", "tokens", "of context", "state"), rows, range(1, 3), " · ".join(filter(None, notes)))


def _folded(parts: list[PartUse], most_rows: int) -> list[list[PartUse]]:
    """Large parts and the last message keep their own rows. Between them, parts of one kind and fate share one."""
    if len(parts) <= most_rows:
        return [[part] for part in parts]
    largest, least = sorted(parts, key=lambda part: -part.tokens)[: most_rows // 4], _LARGE_SHARE * total(parts)
    last_message = next(part for part in reversed(parts) if part.kind in ("message", "tool"))
    alone = {last_message, *(part for part in largest if part.tokens > least)}
    groups: dict[tuple[object, ...], list[PartUse]] = {}
    stretch = 0
    for part in parts:
        key = (part,) if part in alone else (stretch, part.kind, part.role == "system", part.fate)
        stretch += part in alone
        groups.setdefault(key, []).append(part)
    return list(groups.values())


def _name(group: list[PartUse], private: bool) -> str:
    """Empty for the template."""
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
    role = "result" if first.role == "tool" else "call" if first.tool else wording.one_line(first.role or "", 20)
    return f"{first.index + 1}. {role} {tool}".rstrip() + pictured
