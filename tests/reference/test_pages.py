"""docs/reference/ against the code that it is made from."""

import re

import pytest

from backends.config.options import OPTIONS
from tests.reference.pages import FOLDER, PAGES, text_of


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_current(name):
    assert (FOLDER / name).read_text(encoding="utf-8") == text_of(name), f"{name} is stale: run `make reference`"


def test_the_folder_holds_only_generated_pages():
    assert {path.name for path in FOLDER.iterdir()} == set(PAGES)


def test_every_flag_has_one_row():
    rows = re.findall(r"^\| `(--[\w-]+)", text_of("flags.md"), re.MULTILINE)
    assert sorted(rows) == sorted(option.flag for option in OPTIONS.values())


def test_no_two_json_objects_share_a_heading():
    headings = re.findall(r"^#+ (.+)", text_of("json.md"), re.MULTILINE)
    assert len(headings) == len(set(headings)) > 20
