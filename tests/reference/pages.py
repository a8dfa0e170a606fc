"""Writes docs/reference/ from the code. `make reference` runs it."""

from tests.reference import engines_page, findings_page, flags_page, json_page, keys_page
from tests.support.driving import PROJECT

FOLDER = PROJECT / "docs/reference"
PAGES = {
    "flags.md": flags_page,
    "findings.md": findings_page,
    "keys.md": keys_page,
    "engines.md": engines_page,
    "json.md": json_page,
}


def text_of(name):
    page = PAGES[name]
    notice = f"<!-- `make reference` writes this page from {page.SOURCE}. Edit the code, and not this file. -->"
    return "\n\n".join([f"# {page.TITLE}", notice, *page.blocks()]) + "\n"


if __name__ == "__main__":
    for name in PAGES:
        (FOLDER / name).write_text(text_of(name), encoding="utf-8")
