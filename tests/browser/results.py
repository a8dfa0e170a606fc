"""A result of each kind that has a page of its own."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from backends.commands.bisect.search import next_step
from backends.commands.bisect.steps import BisectPart, Candidate, Search
from backends.model import events
from tests.support.folded import loaded
from tests.support.made_up_quality import DAMAGED, SAME, SHIFTED, folded, quality_events
from tests.support.soak import soak_events
from tests.support.staged import Script
from tests.tui.reports.test_best import Servers
from tests.tui.reports.test_reports import hostile_duel, length_sweep


def duel(sides, hot=False, **started):
    first, *rest = soak_events(sides, rounds=6, hot=hot)
    return folded([replace(first, **started), *rest])


def quality():
    timed = Script(4).start(6).rounds(6)
    timed.add(events.DuelEnded, more=True)
    check = quality_events(SAME, SHIFTED, DAMAGED, prompts=6)
    return folded(
        [*timed.events, *(replace(each, run=each.run + 100) if hasattr(each, "run") else each for each in check)]
    )


def tune():
    def speed(settings, _):
        fails = settings == {"kv_cache": "f16", "threads": 16}
        return {"fails": True} if fails else (20 + settings["threads"]) * (0.8 if settings["kv_cache"] == "f16" else 1)

    # Playwright has an event loop running in this thread.
    with ThreadPoolExecutor() as pool:
        return pool.submit(Servers, {"kv_cache": ["f16", "q8_0", "q4_0"], "threads": [1, 2, 4, 8, 16]}, speed).result()


def bisect():
    builds, steps = tuple(Candidate(f"ollama@0.{minor}.0") for minor in range(40)), []
    while step := next_step(steps, len(builds)):
        ratio, result = (0.8, "bad") if step.b >= 27 else (1, "good")
        steps.append(replace(step, result=result, rounds=6, ratio=ratio, low=ratio - 0.02, high=ratio + 0.02))
    part = BisectPart("confirmation", builds[27].name, steps[-1], Search("decode", builds, 0.03, "", tuple(steps)))
    started = events.DuelStarted(0, "2026-01-01", "alternating", 1, 0, "bust", 0.03, {"a": {}, "b": {}}, step=part)
    return folded([started, events.MachineSeen(0, {"cpu": "Some CPU"}), events.DuelEnded(1, cancelled=True)])


RESULTS = {
    "one side": lambda: duel(1),
    "two sides": lambda: duel(2),
    "eight sides": lambda: duel(8, labels={"a": "llama.cpp 9222 on 127.0.0.1:33677", "b": "W" * 40, "c": "模型" * 12}),
    "soak": lambda: duel(2, hot=True, workload="soak"),
    "sweep": length_sweep,
    "hostile text": hostile_duel,
    "tune": tune,
    "explain": lambda: loaded(Path(__file__).parents[1] / "backends/recordings/format-3/explain.jsonl"),
    "bisect": bisect,
    "quality": quality,
}
