"""Where a side's context length came from, and what to change so that its app gets a larger one."""

from backends.engines.engine import older_than
from backends.engines.table import engine_of
from backends.model.observations import Backend
from backends.model.requests import Side
from backends.model.setup import CONTEXT_PADDING, ContextSource

V1_APIS = ("openai", "completions", "anthropic", "responses")
"""On these routes, a request cannot set the context length."""
_FIRST_OLLAMA_WITH_VARIABLE = (0, 5, 13)


def setter(backend: Backend, of_request: bool = True) -> ContextSource | None:
    """The setting that overrides all others that were seen. Without `of_request`, the one for a request with none."""
    given = backend.context_setup.given
    for source in ContextSource:
        if given.get(source) and (of_request or source is not ContextSource.REQUEST):
            return source
    return None


def origin_of_context(backend: Backend | None, context: int | None) -> str:
    """A sentence, or nothing where the settings that were seen do not account for the length that was loaded."""
    if not backend or not context:
        return ""
    engine, setup, source = engine_of(backend), backend.context_setup, setter(backend)
    length = f"Its context length of {context:,}"
    if context == backend.trained_context:
        return f"{length} is the longest that the model was trained on."
    if source is None:
        return _default_origin(backend, length)
    shares = setup.shares or 1
    per_slot = setup.given[source] // shares
    if not per_slot <= context < per_slot + CONTEXT_PADDING:
        return ""
    if source is ContextSource.LLMDUEL:
        return f"{length} is the one that llmduel started it with."
    if source is ContextSource.REQUEST:
        return f"{length} comes from {engine.context_key} in the request."
    if source is ContextSource.MODELFILE:
        return f"{length} comes from {engine.context_key} in the model's Modelfile."
    divided = f", divided among {shares} slots" if shares > 1 else ""
    return f"{length} comes from {_as_typed(backend, source, setup.given[source])}{divided}."


def _default_origin(backend: Backend, length: str) -> str:
    """The sentence for a context length that no setting gave. `length` is its subject."""
    has_modelfile, looked_at = bool(engine_of(backend).context_key), backend.context_setup.given
    if has_modelfile and ContextSource.MODELFILE not in looked_at:
        return ""
    if ContextSource.VARIABLE in looked_at:
        return f"{length} is the server's default."
    if has_modelfile:
        return f"{length} is the server's own: neither the request nor the Modelfile sets one."
    return ""


def _as_typed(backend: Backend, source: ContextSource, size: int) -> str:
    flag = engine_of(backend).context_flag
    assert flag
    return f"{flag.flags[0]} {size}" if source is ContextSource.FLAG else f"{flag.variables[0]}={size}"


def on_server(backend: Backend | None, side: Side | None, size: int) -> str:
    """The change that holds for every route. `side` is None in a watch."""
    engine = engine_of(backend)
    if not backend or not engine.context_flag:
        return engine.context_advice.format(n=size)
    setup, source = backend.context_setup, setter(backend, of_request=False)
    in_modelfile = f"Put `PARAMETER {engine.context_key} {size}` in the model's Modelfile and run `ollama create` again"
    if source is ContextSource.MODELFILE:
        return f"{in_modelfile}: the Modelfile overrides {engine.context_flag.variables[0]}."
    if engine.context_key and older_than(backend.version, _FIRST_OLLAMA_WITH_VARIABLE):
        return f"{in_modelfile}."
    total = size * (setup.shares or 1)
    if backend.origin and source in (ContextSource.FLAG, ContextSource.VARIABLE):
        option = "--args" if source is ContextSource.FLAG else "--env"
        return f"Change it to {_as_typed(backend, source, total)}, in {option} or in llmduel.toml."
    if backend.origin:
        return f"Give llmduel --context {side}:{total}." if side else f"Start llmduel watch with --context {total}."
    advice = engine.context_advice.format(n=size).removesuffix(".")
    if engine.context_key and ContextSource.MODELFILE not in setup.given:
        return f"{advice}, or put `PARAMETER {engine.context_key} {size}` in a Modelfile."
    if not engine.context_key and setup.shares is None:
        return f"{advice}, times the number of slots if you give --parallel."
    if total > size and ContextSource.VARIABLE not in setup.given:
        return f"{advice}, or with -c {total} if you give --parallel {setup.shares}."
    return engine.context_advice.format(n=total)


def for_own_request(backend: Backend, side: Side, size: int, saved_api: str) -> str:
    """Advice for Ollama, when llmduel sends the request. The fix for the route of the user's app comes first."""
    engine, source = engine_of(backend), setter(backend)
    key, everywhere = engine.context_key, on_server(backend, side, size)
    in_request = f"--set {side}:{key}={size}"
    if backend.api in V1_APIS:
        own_route = f"--api {side}:{engine.apis[0]} {in_request}"
        return f"{everywhere} The /v1 route ignores {key}; {engine.title}'s own route takes it: {own_route}."
    if saved_api in V1_APIS or backend.context_setup.v1_address:
        leave_out = f" Leave {key} out here." if source is ContextSource.REQUEST else ""
        other_app = f"one on {engine.title}'s own route can: {in_request}"
        return f"{everywhere}{leave_out} An app on /v1 cannot send {key}; {other_app}."
    advice = f"Set {key} to {size} in the request ({in_request})"
    if source is ContextSource.REQUEST:
        return f"{advice}: what a request sends overrides the server's setting."
    return f"{advice}, or {_lowered(everywhere)}"


def for_watched_request(backend: Backend, size: int, api: str, route: str, sent: object) -> str:
    """Advice for Ollama in a watch. The app sends the request, so --set is no fix."""
    key, everywhere = engine_of(backend).context_key, on_server(backend, None, size)
    if api in V1_APIS:
        return f"{everywhere} The app uses {route}, on which {key} cannot be sent."
    if sent is not None:
        return f"Raise {key} from {sent} to {size} in the app: what it sends overrides the server's setting."
    if backend.origin:
        return everywhere
    return f"Have the app send {key} {size} in its options, or {_lowered(everywhere)}"


def for_asked_context(backend: Backend, side: Side, size: int) -> str:
    """Advice for a side that did not run with the context length that was asked for."""
    if not engine_of(backend).context_key:
        return on_server(backend, side, size)
    return for_own_request(backend, side, size, "")


def _lowered(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
