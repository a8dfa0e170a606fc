"""The events of `llmduel quality`, with no server: each side is A's model with noise of a chosen size in its logits."""

import math
import random

from backends.commands.quality.grades import QualityCheck
from backends.model import events
from backends.model.observations import Backend, Position, Usage
from backends.model.requests import SIDES, Message, Prompt
from tests.support.folded import Folded
from tests.support.made_up import exact

SAME, SHIFTED, DAMAGED = 0.03, 0.32, 2.0
"""Sizes of noise that earn each grade. None is a side that gives no logprobs."""
KINDS = ("prose", "code", "arithmetic", "scripts", "long context")
WORDS = """the of and to a in is that it for on with as at by from river stone light morning garden window bridge
letter winter harbour market engine forest paper small quiet early green runs holds turns opens keeps finds"""
VOCABULARY = tuple(f" {word}".encode() for word in WORDS.split())


def predicted(context, noise=0.0, seed="", vocabulary=VOCABULARY, top=20):
    """The next token after this text, the same each time."""
    model, error = random.Random(context), random.Random(f"{seed} {context}")
    logits = [model.gauss(0, 2.5) + error.gauss(0, noise) for _ in vocabulary]
    total = math.log(sum(map(math.exp, logits)))
    ranked = sorted(zip(logits, vocabulary, strict=True), reverse=True)[:top]
    return Position(ranked[0][1], tuple(token for _, token in ranked), tuple(round(x - total, 4) for x, _ in ranked))


def reply(prompt, noise=0.0, seed="", tokens=24, **model):
    positions = []
    for _ in range(tokens):
        positions.append(predicted(prompt + "".join(each.token.decode() for each in positions), noise, seed, **model))
    return tuple(positions)


def run_events(run, side, number, positions, purpose="quality", logprobs=True, count=None, stop="length", **usage):
    usage = Usage(**{"prompt_tokens": 30, "output_tokens": len(positions)} | usage)
    return [
        events.RunStarted(run, run, side, number, purpose, number),
        events.RequestSent(run, run),
        *(events.TextArrived(run + 0.5, run, each.token.decode(errors="replace")) for each in positions),
        events.RunEnded(
            run + 0.9, run, "ok" if positions else "empty", stop, usage, positions=positions if logprobs else ()
        ),
        events.PromptCounted(run + 0.9, run, count or exact(30), 4096),
    ]


def quality_events(*noises, prompts=15, floor=0.0, seed=0, tokens=24, ended=True):
    """One noise for each side after A. A dict gives it by kind of prompt, with SAME for the others."""
    sides = SIDES[: len(noises) + 1]
    settings = {side: {"max_tokens": tokens, "temperature": 0} for side in sides}
    made = [
        events.DuelStarted(
            0, "2026-01-01", "alternating", prompts, 0, "allow", 0.03, settings, step=QualityCheck(), untimed=True
        )
    ]
    made += [
        events.BackendSeen(0, side, Backend("llama.cpp", f"http://{side}", "smol", "openai", "b9222", 4096))
        for side in sides
    ]
    turns = [("a", floor, "quality"), *zip(sides[1:], noises, ["quality"] * 7, strict=False), ("a", floor, "repeat")]
    run = 0
    for number in range(1, prompts + 1):
        kind, text = KINDS[(number - 1) % len(KINDS)], f"Write note {seed * 1000 + number} about the harbour."
        made.append(events.PromptAdded(run, number, Prompt((Message("user", text),), kind=kind)))
        for side, noise, purpose in turns:
            run += 1
            size = noise.get(kind, SAME) if isinstance(noise, dict) else noise
            positions = reply(text, size or 0, side + purpose, tokens)
            made += run_events(run, side, number, positions, purpose, logprobs=size is not None)
    return [*made, events.DuelEnded(run + 1)] if ended else made


def folded(made):
    duel = Folded()
    for event in made:
        duel.apply(event)
    return duel


def made_up_quality(*noises, **keys):
    return folded(quality_events(*noises, **keys))
