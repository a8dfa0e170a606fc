"""The manual's links, paths, commands and length, held against the repository."""

import re
import shlex

import pytest

from tests.support.driving import PROJECT
from tui.cli.parser import parse_arguments

MANUAL = sorted((PROJECT / "docs").rglob("*.md"))
PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *MANUAL]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@each_page
def test_every_source_path_exists(page):
    paths = re.findall(r"`((?:backends|tui|tests)/[\w/.]*)`", prose(page))
    assert [path for path in paths if not (PROJECT / path).exists()] == []


def test_every_command_to_type_is_one_that_the_parser_takes():
    scripts = [block for page in PAGES for block in re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL)]
    lines = re.findall(r"^llmduel\b[^|>\n]*", "".join(scripts).replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 30
    for line in lines:
        parse_arguments(shlex.split(line.partition(" # ")[0])[1:])


def test_the_written_manual_is_short():
    written = [page for page in MANUAL if page.parent.name != "reference"]
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in written) <= 24_000
