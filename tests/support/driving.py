"""Ways to run a duel: in this process, or through the real command."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

from backends.duel.comparison import Comparison, duel_job
from backends.duel.plan import Plan
from backends.engines.address import parse_address
from backends.engines.target import Target
from backends.model.requests import Message, Prompt, Timeouts, user_prompt
from tests.support import forked
from tests.support.folded import Folded

LLMDUEL = str(Path(sys.executable).with_name("llmduel"))
PROJECT = Path(__file__).parents[2]
LIMIT_S = 120


def wait_until(condition):
    deadline = time.monotonic() + LIMIT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def target(server, **keys):
    if isinstance(server, Target):
        return server
    return Target(parse_address(getattr(server, "url", server)), **keys)


def open_comparison(a, b, timeouts=None, save=False):
    return Comparison({"a": target(a), "b": target(b)}, timeouts or Timeouts(), save)


def as_prompt(prompt):
    if isinstance(prompt, Prompt):
        return prompt
    return user_prompt(prompt) if isinstance(prompt, str) else Prompt(tuple(Message(*pair) for pair in prompt))


def follow(comparison, duel, condition):
    def step():
        for event in comparison.take():
            duel.apply(event)
        return condition(duel)

    wait_until(step)
    return duel


def play_in(comparison, prompt="Hello there", **plan):
    comparison.start(duel_job(Plan(as_prompt(prompt), **plan)))
    duel = follow(comparison, Folded(), lambda duel: duel.ended)
    assert duel.ended.failure is None or duel.ended.usage_error, duel.ended.failure
    return duel


def play(a, b, prompt="Hello there", timeouts=None, **plan):
    with open_comparison(a, b, timeouts) as comparison:
        return play_in(comparison, prompt, **plan)


def llmduel(*arguments, stdin="", program=LLMDUEL, limit_s=LIMIT_S):
    words = [str(getattr(argument, "url", argument)) for argument in arguments]
    if program == LLMDUEL and forked.can_fork():
        done = forked.run_command([program, *words], stdin, limit_s)
    else:
        done = subprocess.run(
            [program, *words], input=stdin, capture_output=True, encoding="utf-8", errors="replace", timeout=limit_s
        )
    assert "Traceback" not in done.stderr and "This is a bug" not in done.stderr, done.stderr
    return done


def run_json(*arguments, status=0, rounds=1, warmup=0, command=llmduel, **keys):
    done = command("run", *arguments, "--json", "-", "--rounds", rounds, "--warmup", warmup, **keys)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def codes(report):
    """The findings of a result, without those that the state of the machine that runs the tests can raise."""
    found = {(finding["code"], finding["side"]) for finding in report["findings"]}
    return {(code, side) for code, side in found if code not in ("low_power", "memory_pressure", "below_ceiling")}
