"""Drives the screens under Textual's pilot."""

import asyncio
import time
from contextlib import asynccontextmanager

from backends.config.loading import Config
from backends.config.side_editor import SideEditor
from backends.duel.plan import Plan
from backends.duel.planner import Planner
from tests.support.driving import LIMIT_S, open_comparison
from tui.app import DuelApp
from tui.screens.duel import DuelScreen


def shown(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


def _shows(app, texts):
    screen = shown(app) if texts else ""
    return all(text in screen for text in texts)


async def until(app, *texts, condition=lambda: True):
    deadline = time.monotonic() + LIMIT_S / 4
    while not (_shows(app, texts) and condition()):
        assert time.monotonic() < deadline, shown(app)
        await asyncio.sleep(0.05)


@asynccontextmanager
async def live(a, b, size=(80, 24), overflow="", first=None, save=False, config=None, keys=None):
    async with watching(open_comparison(a, b, save=save), size, overflow, first, config, keys) as watched:
        yield watched


@asynccontextmanager
async def watching(comparison, size=(80, 24), overflow="", first=None, config=None, keys=None):
    with comparison:
        config = config or Config()
        side_editor = SideEditor(
            config, [target.address.url for target in comparison.targets.values()], comparison.targets
        )
        app = DuelApp(
            DuelScreen(comparison, Planner(Plan(), None), side_editor, first, overflow, config), keys, config.no_text
        )
        async with app.run_test(size=size, notifications=True) as pilot:
            await until(app, "Ask")
            yield app, pilot


async def finish(app, pilot, *keys):
    """Presses keys that start a duel, and waits for its end to be drawn."""
    before = app.live.duel.ended
    await pilot.press(*keys)
    await until(app, "Repeat", condition=lambda: app.live.duel.ended not in (None, before))
