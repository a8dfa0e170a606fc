"""The real strategy on made-up servers, and what each report then says."""

import asyncio
import itertools
import json
import re
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from backends.commands import command_of
from backends.commands.tune.job import BestSweep
from backends.duel.plan import Plan
from backends.engines.target import Address, Target
from backends.launch.launcher import Launcher
from backends.launch.spec import LaunchSpec
from backends.model import events
from backends.model.errors import Failure
from backends.model.observations import Backend
from backends.model.setup import SetupKey
from backends.recordings.keyless import Keyless
from tests.support.made_up import MadeUp, exact
from tui.reports.content import report_of
from tui.reports.export import FORMATS, export, export_chart
from tui.reports.view import headline

LOG = "loading\nggml_cuda: cudaMalloc failed: out of memory\nmain: exiting due to an error"


class Servers(MadeUp):
    """Stands in for the controller. `behaviour(settings, plan)` is a speed, or a dict of what goes wrong."""

    def __init__(self, grid, behaviour, stop_at=None, **plan):
        super().__init__()
        self.keyless = Keyless()
        self.behaviour, self.stop_at, self.plans = behaviour, stop_at, []
        launcher = Launcher(LaunchSpec(program=Path("llama-server"), model_text="m.gguf"))
        target = Target(Address("127.0.0.1", launcher.port), managed=launcher)
        self.job = BestSweep(target, grid, replace(Plan(rounds=2), **plan))
        asyncio.run(self.job(self))
        if not self.over:
            self.apply(events.DuelEnded(0))

    async def compare(self, plan, more):
        self.plans.append(plan)
        settings = {side: target.settings for side, target in plan.sides.items()}
        started = events.DuelStarted(0, "2026-01-01", plan.mode, 2, 0, "bust", 0.03, settings, step=plan.step)
        self.apply(*self.keyless.events(started))
        self.prompt_ids, stops = {}, len(self.plans) - 1 == self.stop_at
        for number in () if stops else range(1, (plan.rounds or 8) + 1):
            for side, varied in plan.step.sides.items():
                how = self.behaviour(varied, plan)
                self.serve(side, number, varied, **how if isinstance(how, dict) else {"tps": how})
        self.apply(events.DuelEnded(0, cancelled=stops, more=not stops))
        return self.snapshot()

    def serve(self, side, number, varied, tps=500, fails=False, read=900, threads=None, cpu_share=None, tokens=9):
        origin = self.plans[-1].sides[side].managed.origin()
        self.apply(events.BackendSeen(0, side, Backend("llama.cpp", "http://a", "m", "openai", origin=origin)))
        times = [0.1 + index / (tps + number % 2 / 100) for index in range(tokens)]
        if fails:
            run = self.run(side, number, (), status="error")
            run.ended = msgspec.structs.replace(run.ended, failure=Failure("It did not start.", log=LOG))
            return
        counts = {"output_tokens": tokens, "prompt_tokens": read, "count": exact(900), "context": read + 100}
        self.run(side, number, times, text="x" * (36 // tokens), **counts)
        setup = {SetupKey(name): value for name, value in varied.items() if name in ("threads", "kv_cache")}
        self.apply(events.SetupSeen(0, side, setup | ({SetupKey.THREADS: threads} if threads else {}), cpu_share))

    @property
    def sweep(self):
        return json.loads(export(self, "json"))["sweep"]


def by_threads(table):
    return lambda settings, _: table[settings["threads"]]


def test_the_best_is_confirmed_and_comes_with_a_grid_and_its_command():
    duel = Servers(
        {"threads": [1, 2, 4], "kv_cache": ["f16", "q8_0"]},
        lambda settings, _: 10 * settings["threads"] * (0.8 if settings["kv_cache"] == "f16" else 1),
    )
    best = duel.sweep["best"]
    assert (best["settings"], best["confirmed"]) == ({"threads": 4, "kv_cache": "q8_0"}, True)
    assert "-t 4" in best["command"]
    assert [row["visits"] for row in duel.sweep["combinations"]] == [2, 2, 2, 2, 1, 1]
    assert [len(plan.sides) for plan in duel.plans] == [1] * 10 + [2]
    text = export(duel, "md").decode()
    assert all(words in text for words in ("The best is", "32.0 ██████░░", "40.0 ████████", "-t 4"))
    assert b"-t 4" in export(duel, "html")
    heat_map = export_chart([duel], None).decode()
    assert re.findall(r'class="cell shade-(\d)', heat_map) == ["0", "0", "2", "3", "5", "7"]
    assert re.search(r">40.0<.*\n.*>ranks first<", heat_map)


def test_smaller_tokens_do_not_lift_a_combination():
    small = {"tps": 60, "tokens": 18}
    duel = Servers({"threads": [1, 2, 3]}, by_threads({1: small, 2: small | {"tps": 70}, 3: 40}))
    assert [row["settings"]["threads"] for row in duel.sweep["combinations"]] == [3, 2, 1]
    assert "ranked by text per second" in export(duel, "md").decode()


def test_what_failed_was_ignored_or_truncated_is_a_row_and_cannot_win():
    duel = Servers(
        {"threads": [1, 2, 3, 4]}, by_threads({1: {"fails": True}, 2: {"threads": 8}, 3: {"read": 400}, 4: 9})
    )
    assert [(row["rank"], row["fault"], row["reason"]) for row in duel.sweep["combinations"]] == [
        (1, None, None),
        (None, "failed", "ggml_cuda: cudaMalloc failed: out of memory"),
        (None, "ignored", "threads did not take effect"),
        (None, "truncated", "it did not read the whole prompt"),
    ]
    account = report_of(duel)
    assert (account.headline, command_of(duel).failed(duel), len(duel.plans)) == (
        "Only threads=4 can be ranked.",
        False,
        4,
    )


def test_a_sweep_in_which_nothing_starts_has_failed():
    duel = Servers({"threads": [1, 2]}, lambda *_: {"fails": True})
    assert (duel.sweep["best"], command_of(duel).failed(duel)) == (None, True)


def test_a_tie_is_called_one():
    duel = Servers({"threads": [1, 2]}, by_threads({1: 50, 2: 50.5}))
    assert (headline(duel)[:6], duel.sweep["best"]["confirmed"]) == ("A tie:", False)


def test_the_confirmation_can_reverse_the_ranking():
    duel = Servers(
        {"threads": [1, 2]}, lambda settings, plan: {1: 50, 2: 60 if plan.rounds else 40}[settings["threads"]]
    )
    assert (duel.sweep["best"]["settings"], duel.sweep["confirmation"]["outcome"]) == ({"threads": 1}, "a")
    assert "That reverses the ranking, in which threads=2 led." in report_of(duel).summary


@pytest.mark.parametrize("crowding", [{"fails": True}, {"cpu_share": 0.4, "tps": 5}])
def test_two_that_do_not_fit_together_are_confirmed_one_at_a_time(crowding):
    def behaviour(settings, plan):
        crowded = len(plan.sides) == 2 and not plan.one_at_a_time and settings["threads"] == 2
        return crowding if crowded else 10 * settings["threads"]

    duel = Servers({"threads": [1, 2]}, behaviour)
    assert [plan.one_at_a_time for plan in duel.plans[-2:]] == [False, True]
    assert (duel.sweep["best"]["settings"], duel.sweep["best"]["confirmed"]) == ({"threads": 2}, True)


def test_one_at_a_time_is_honoured_from_the_first():
    duel = Servers({"threads": [1, 2]}, by_threads({1: 10, 2: 20}), one_at_a_time=True)
    assert [plan.one_at_a_time for plan in duel.plans if len(plan.sides) == 2] == [True]


def test_an_interrupted_sweep_reports_what_it_has():
    duel = Servers({"threads": [1, 2, 3, 4]}, lambda settings, _: 10 * settings["threads"], stop_at=2)
    rows = duel.sweep["combinations"]
    assert [(row["rank"], row["visits"], row["fault"]) for row in rows[1:3]] == [(2, 1, None), (None, 0, None)]
    assert headline(duel) == "Fastest, but not confirmed: threads=2. Stopped early."


def test_request_settings_need_no_restart():
    duel = Servers({"top_k": [1, 2, 3], "threads": [1, 2]}, lambda *_: 10)
    servers = [plan.sides["a"].managed for plan in duel.plans[:-1]]
    assert len(list(itertools.groupby(servers))) == duel.job.starts() == 6
    assert [plan.sides["a"].settings["top_k"] for plan in duel.plans[:3]] == [1, 2, 3]


@pytest.mark.parametrize("ending", FORMATS)
def test_keys_are_masked_and_no_text_leaves_out_the_rest(ending):
    grid = {"env:HF_TOKEN": ["sesame-one", "sesame-two"], "arg:--api-key": ["sesame-three"], "env:NOTE": ["PRIVATE"]}
    duel = Servers(grid, lambda settings, _: 10 if settings["env:HF_TOKEN"] == "sesame-one" else 20)
    assert b"sesame" not in msgspec.json.encode([part.step for part in duel.parts])
    assert b"PRIVATE" in export(duel, ending)
    assert duel.sweep["combinations"][0]["unconfirmed"] == list(grid)
    duel.private = True
    assert b"PRIVATE" not in export(duel, ending)
    assert duel.sweep["best"]["confirmed"]
