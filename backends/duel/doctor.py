"""What llmduel can do with one server: reach it, count its prompts, and read its gauges. No model is loaded."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace

from backends.duel.ollama_gguf import start_explaining
from backends.duel.server_session import log_excerpt
from backends.engines.detect import detect
from backends.engines.server import Server
from backends.engines.target import Target
from backends.model.errors import LlmduelError
from backends.model.requests import user_prompt
from backends.prompts.builtin import TEST_TEXT
from backends.sensors.doctor import Check, Subject, check_side
from backends.sensors.server_location import location_of
from backends.tokens.prompt_tokenizer import PromptTokenizer
from backends.tokens.worker import TokenWorker

_MOST_NAMED = 6


async def check_server(target: Target, start_limit_s: float) -> list[Check]:
    """The checks of one server. A server of llmduel's own is started for them, and stopped afterwards."""
    checks: list[Check] = []
    try:
        if target.managed:
            await asyncio.to_thread(start_explaining, target.managed, start_limit_s)
        async for check in _checks(await detect(target)):
            checks.append(check)
    except LlmduelError as problem:
        advice = f"{problem.advice}\n{log_excerpt(target.log())}".strip()
        checks.append(Check(Subject.SERVER, problem.message, False, advice))
    finally:
        if target.managed:
            await asyncio.to_thread(target.managed.stop)
    return checks


async def _checks(server: Server) -> AsyncIterator[Check]:
    others = [] if server.target.model else server.models[1:]
    if others:
        server.target = replace(server.target, model=server.models[0])
    await server.open()
    backend = server.describe()
    route = server.target.address.locate(server.api.route)
    yield Check(Subject.SERVER, f"{server.engine.title} {backend.version or ''}".strip() + f", on {route}", True)
    yield _model(server, others)
    yield _context_length(server)
    if backend.ignored:
        yield Check(Subject.SETTINGS, f"does not take {', '.join(backend.ignored)}", False, "Set them on the server.")
    yield await _tokenizer(server)
    for check in await asyncio.to_thread(check_side, location_of(server)):
        yield check


def _model(server: Server, others: list[str]) -> Check:
    backend, advice = server.describe(), []
    found = backend.model
    if server.loaded is not None:
        found += ", loaded" if server.loaded else ", not loaded"
    if server.remote_host:
        found += f", runs on {server.remote_host}"
        advice.append("Its prompts are sent there.")
    if len(server.runners) > 1:
        found += f", runner {backend.runner or 'not known'}"
        advice.append(f"Choose {' or '.join(server.runners)} with --set runner=NAME.")
    if others:
        names = []
        for name in others[:_MOST_NAMED]:
            host = server.host_of(name)
            names.append(f"{name} (on {host})" if host else name)
        more = ", …" if len(others) > _MOST_NAMED else ""
        advice.append(f"It also has {server.target.shown(', '.join(names))}{more}. Name one as ADDRESS#MODEL.")
    return Check(Subject.MODEL, found, True, " ".join(advice))


def _context_length(server: Server) -> Check:
    trained = f"; trained on {server.trained_context:,}" if server.trained_context else ""
    if server.context:
        return Check(Subject.CONTEXT, f"{server.context:,} tokens{trained}", True)
    if server.loaded is False:
        return Check(Subject.CONTEXT, f"known once the model is loaded{trained}", True)
    return Check(Subject.CONTEXT, f"the server does not tell{trained}", False, "`llmduel context` finds it by trying.")


async def _tokenizer(server: Server) -> Check:
    if server.asleep and not server.target.tokenizer:
        return Check(Subject.TOKENIZER, "known once the model is loaded", True)
    worker = TokenWorker()
    try:
        tokenized = await PromptTokenizer(server, worker).tokenize(user_prompt(TEST_TEXT), server.renders_quietly)
    finally:
        await worker.stop()
    if tokenized.obstacle:
        advice = "With the model's GGUF file or tokenizer.json as --tokenizer, even a small truncation is caught."
        return Check(Subject.TOKENIZER, tokenized.obstacle.text, False, advice)
    return Check(Subject.TOKENIZER, f"prompts are counted with {tokenized.method.words}", True)
