"""`docs/json.md` against the types that it is made from."""

import re

from tests.reference.json_page import PAGE, page


def test_the_page_is_what_the_types_give():
    assert PAGE.read_text(encoding="utf-8") == page(), "docs/json.md is stale: run `make json-page`"


def test_no_two_objects_share_a_heading():
    headings = re.findall(r"^#+ (.+)", page(), re.MULTILINE)
    assert len(headings) == len(set(headings)) > 20
