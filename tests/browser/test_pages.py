"""The HTML page and a chart's SVG file, in a real browser."""

from pathlib import Path

import pytest

from tests.browser import chromium
from tests.browser.results import RESULTS
from tests.support.needs import unavailable
from tui.reports.export import export, export_chart, export_several

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]
FAULTS = Path(__file__).with_name("faults.js").read_text("utf-8")
SCREENS = {"phone": {"width": 360, "height": 740}, "desktop": {"width": 1280, "height": 720}}
FIRST_CHART_TOP = (
    "Math.max(...[...document.querySelector('figure').children].map(svg => svg.getBoundingClientRect().top))"
)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := chromium.program()):
        unavailable(f"Chromium is not installed. On Debian: {' '.join(chromium.APT_INSTALL)}")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=chromium.FLAGS)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a file. It must ask for nothing else, and break none of its own policy."""
    page, asked, complaints, own = browser.new_page(offline=True), [], [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def open_file(name, content):
        (path := tmp_path / name).write_bytes(content)
        own.append(path.as_uri())
        page.goto(path.as_uri())
        return page

    yield open_file
    page.close()
    assert (asked, complaints) == (own, [])


def faults_in_both_themes(page):
    faults = []
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        faults += [f"{theme}: {fault}" for fault in page.evaluate(FAULTS)]
    return faults


@pytest.mark.parametrize("name", RESULTS)
def test_a_page_opens_with_a_chart_and_is_legible_on_a_phone_and_a_desktop(opened, name):
    result = RESULTS[name]()
    page = opened("page.html", export(result, "html"))
    assert page.locator("details").count() and not page.locator("details[open]").count()
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for screen, size in SCREENS.items():
        page.set_viewport_size(size)
        assert page.evaluate(FIRST_CHART_TOP) < size["height"] - 150, screen
        assert faults_in_both_themes(page) == [], screen
    page = opened("chart.svg", export_chart([result], None))
    assert page.locator("text").count() > 3 and faults_in_both_themes(page) == []


def test_the_list_of_several_results_leads_to_each(opened):
    page = opened("page.html", export_several({name: RESULTS[name]() for name in ("two sides", "tune")}, "html"))
    page.set_viewport_size(SCREENS["phone"])
    page.locator("nav a").last.click()
    assert 0 < page.locator("h1").last.bounding_box()["y"] < 200 and faults_in_both_themes(page) == []


def test_the_check_sees_each_kind_of_fault(opened):
    texts = '<text x="5" y="20">one</text><text x="9" y="22">two</text><text x="95" y="40" fill="#eee">three</text>'
    page = opened("bad.html", f'<main><hr width="4000"><svg width="100" height="50">{texts}</svg></main>'.encode())
    assert page.evaluate(FAULTS) == [
        "the page scrolls sideways",
        '"two" overlaps "one"',
        '"three" is clipped',
        '"three" has a contrast of 1.2',
    ]
