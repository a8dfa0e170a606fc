"""Every view, brought up on made-up duels. The snapshot tests compare them, and `make pictures` draws them."""

from collections.abc import Callable
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

from msgspec.structs import replace

from backends.analysis.ceiling.tensors import shape_of
from backends.config.loading import Config
from backends.config.side_editor import SideEditor
from backends.duel.plan import Plan
from backends.duel.planner import Planner
from backends.model import events
from backends.model.observations import Backend
from backends.model.reasons import Missing, MissingCause
from backends.prompts.builtin import vault_prompt
from backends.recordings.recorder import Recorder
from tests.support.driving import target
from tests.support.made_up_quality import SHIFTED, quality_events
from tests.support.screens import shown, until
from tests.support.shapes import llama_8b
from tests.support.staged import GIB, MODEL, SERVERS, Script, Staged
from tests.support.staged_watch import WatchScript, chat
from tui.app import DuelApp, PickerApp
from tui.commands.watch.screen import WatchScreen
from tui.screens.duel import DuelScreen
from tui.screens.panes import PanesScreen

SIZES = {"small": (80, 24), "large": (160, 45)}
MODELS = [MODEL, "qwen3:14b", "qwen2.5-coder:7b", "llama3.1:8b", "gemma3:12b"]


def finished(sides=2, gpu=True):
    return Script(sides, gpu).start(6).rounds(6, heating=0.02).end()


def running(sides=2):
    return Script(sides).start(6).rounds(3, heating=0.02).run("b", 4, stop_at=30)


def soak(sides=2):
    return Script(sides).start(None, "soak").rounds(24, heating=0.07 / sides).run("a", 25, stop_at=30)


def truncated():
    script = Script(contexts=(512, 2048)).start(1, prompt=vault_prompt(sentences=55))
    script.run("a", 1, "The password for the vault is not given.", 1100)
    return script.run("b", 1, "The password for the vault is MARIGOLD.", 1100).end()


def checked(ended=True):
    """A timed duel, and then a quality check."""
    script = finished()
    for event in quality_events(SHIFTED, prompts=10, ended=ended):
        script.wait(0.01)
        if not isinstance(event, events.BackendSeen):
            script.events.append(replace(event, t=script.t))
    return script


def with_sensors(script, gpu, memory, cpu):
    """Changes these fields in every reading."""
    for place, event in enumerate(script.events):
        if isinstance(event, events.SensorsRead):
            script.events[place] = replace(
                event,
                gpus=(replace(event.gpus[0], **gpu),),
                memory={side: replace(held, **memory) for side, held in event.memory.items()},
                cpu=replace(event.cpu, **cpu),
            )
    return script


def mac():
    gpu = {"name": "Apple M4 Pro", "unified": True, "wired_limit_bytes": 24 * GIB, "power_w": 19}
    gpu |= dict.fromkeys(("used_bytes", "total_bytes", "power_limit_w"))
    memory = {"vram_bytes": None, "vram_missing": Missing(MissingCause.UNIFIED_MEMORY), "footprint_bytes": 6 * GIB}
    return with_sensors(finished(), gpu, memory, {"on_battery": True, "low_power_mode": True})


def spilled():
    gpu = {"name": "AMD Radeon RX 7600", "total_bytes": 8 * GIB, "used_bytes": 8 * GIB - 2**28, "power_w": 95}
    gpu |= {"hotspot_c": 82, "memory_temp_c": 74, "power_limit_w": 145}
    return with_sensors(finished(), gpu, {"shared_gpu_bytes": 2 * GIB}, {})


def with_ceiling(script):
    shape = shape_of(llama_8b())
    for place, event in enumerate(script.events):
        if isinstance(event, events.SetupSeen):
            script.events[place] = replace(event, shape=shape)
    # A run is tied to the set-up that was seen before its prompt was counted.
    for place, event in enumerate(script.events):
        if isinstance(event, events.SetupSeen):
            script.events[place - 1 : place + 1] = [event, script.events[place - 1]]
    gpu = {"name": "NVIDIA GeForce RTX 4070", "bandwidth_gbps": 504, "used_bytes": 11 * GIB, "total_bytes": 12 * GIB}
    return with_sensors(script, gpu, {"vram_bytes": 5 * GIB + GIB // 4}, {})


def loading():
    script = Script().start(1)
    script.add(events.BackendLoading, "b")
    script.wait(12, busy=False)
    return script


class View(NamedTuple):
    script: Callable[[], Script] | None
    """None is the picker."""
    keys: tuple[str, ...] = ()
    awaited: str = ""
    """Text that a thread brings, later than the rest."""
    theme: str = "textual-dark"


VIEWS = {
    "idle": View(Script),
    "loading": View(loading),
    "running": View(running),
    "verdict": View(finished),
    "light": View(finished, theme="textual-light"),
    "no-gpu": View(lambda: finished(gpu=False)),
    "mac": View(mac),
    "spilled": View(spilled),
    "ceiling": View(lambda: with_ceiling(running())),
    "soak": View(soak),
    "truncated": View(truncated),
    "one-side": View(lambda: finished(1)),
    "one-side-soak": View(lambda: soak(1)),
    "five-sides": View(lambda: running(5)),
    "results": View(finished, ("f2",)),
    "results-heat": View(soak, ("f2", "2")),
    "results-setups": View(truncated, ("f2", "3")),
    "results-replies": View(truncated, ("f2", "4")),
    "quality-running": View(lambda: checked(ended=False)),
    "quality-results": View(checked, awaited="4 Forks"),
    "quality-forks": View(checked, ("4",), "worst first"),
    "prompt": View(truncated, ("f8",)),
    "setup": View(lambda: Script(5), ("f7",)),
    "setup-models": View(Script, ("f7", "tab", "q", "w"), "3 of 5"),
    "picker": View(None, ("tab", "8", "b")),
    "help": View(Script, ("f1",)),
    "menu": View(finished, ("ctrl+x",)),
    "save": View(finished, ("ctrl+x", "s")),
    "command": View(finished, ("ctrl+x", "c")),
    "history": View(Script, ("ctrl+f",)),
    "logs": View(Script, ("f12",)),
    "workloads": View(Script, ("ctrl+g",)),
    "watch": View(chat),
    "watch-empty": View(WatchScript),
    "watch-light": View(chat, ("up", "up"), theme="textual-light"),
    "watch-request": View(chat, ("up", "up", "enter")),
    "watch-prefix": View(chat, (*["up"] * 5, "enter", "tab")),
    "watch-duel": View(chat, ("v",), "Ollama 0.17.7"),
    "open-file": View(Script, ("ctrl+o",), "request.json"),
}


def _found(engine, version, port, _):
    backend = Backend(engine, "", "", "chat", version)
    return SimpleNamespace(
        target=target(f"127.0.0.1:{port}"), models=MODELS, describe=lambda: backend, host_of=lambda model: None
    )


def _furnish():
    """The current folder, and the history."""
    for name in ("notes.txt", "request.json"):
        Path(name).touch()
    recorder = Recorder(print)
    for event in finished().events:
        recorder.record(event)


@asynccontextmanager
async def _app(script):
    if script is None:
        yield PickerApp([_found(*server) for server in SERVERS[1:3]])
        return
    if isinstance(script, WatchScript):
        duel = Script(1)
        with (
            Staged(script) as comparison,
            patch("tui.commands.watch.screen.now", lambda: script.t),
            patch("tui.commands.watch.request_duel.Comparison", lambda *_: Staged(duel)),
            patch("tui.screens.duel.now", lambda: duel.t),
        ):
            yield DuelApp(WatchScreen(comparison, Config(), "Nothing is recorded."))
        return
    today = SimpleNamespace(now=lambda: datetime(2025, 3, 1, 12))
    with (
        Staged(script) as comparison,
        patch("tui.screens.duel.now", lambda: script.t),
        patch("tui.screens.save.datetime", today),
    ):
        names = [f"{side.address.authority}#{MODEL}" for side in comparison.targets.values()]
        editor = SideEditor(Config(), names, comparison.targets)
        editor.models = lambda entry: MODELS
        yield DuelApp(DuelScreen(comparison, Planner(Plan(), None), editor, None, "", Config()))


async def _settle(app, pilot):
    """Draws at once what the screen's own beat would, until that changes nothing."""
    before = None
    while before != (before := shown(app)):
        await pilot.pause()
        if isinstance(app.screen, PanesScreen):
            app.screen.draw()
        await pilot.pause()


async def strips_of(name, size):
    """It needs an empty current folder and an empty data folder."""
    view = VIEWS[name]
    _furnish()
    async with _app(view.script and view.script()) as app:
        app.animation_level = "none"
        async with app.run_test(size=SIZES[size]) as pilot:
            app.theme = view.theme
            await until(app, condition=lambda: not view.script or app.live.duel.readings)
            await _settle(app, pilot)
            await pilot.press(*view.keys)
            await until(app, view.awaited)
            await _settle(app, pilot)
            return app.screen._compositor.render_strips()
