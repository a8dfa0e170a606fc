"""What is imported before the first request is sent."""

import subprocess
import sys

import pytest

NEVER = (
    *("huggingface_hub", "rattler", "jinja2", "tokenizers", "numpy", "regex", "pynvml", "tomllib", "zipfile"),
    *("click", "markdown_it", "pygments", "rich.markdown", "rich.syntax", "backends.proxy"),
    "backends.prompts.files",
    *(f"tui.reports.{name}" for name in ("terminal", "json_report", "html_report", "watch", "quality", "best")),
)
SCREENS = {"tui.screens", "tui.screens.duel", "tui.screens.duel_keys", "tui.screens.panes", "tui.screens.menu"}


@pytest.mark.parametrize(
    ("modules", "screens"), [("tui.cli.live, tui.app, tui.screens.duel", SCREENS), ("tui.cli.jobs", set())]
)
def test_a_launch_imports_nothing_that_only_another_command_or_view_needs(modules, screens):
    code = f"import sys, {modules}; from backends.system.http import load_httpx; load_httpx(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert loaded.intersection(NEVER) == set()
    assert {name for name in loaded if name.startswith("tui.screens")} == screens
    assert ("textual" in loaded) == bool(screens)
