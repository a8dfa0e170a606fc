"""--like: one side takes on the settings that another was seen to run with."""

from dataclasses import replace

from backends.analysis.duel import Duel
from backends.analysis.setups.start_settings import assumed, effective
from backends.engines.target import Target
from backends.launch.variants import can_set, engine_name, has_own, vary
from backends.model.errors import Failure, UsageError
from backends.model.requests import Side
from backends.model.setup import START_SETTINGS, SetupKey, setting_text


def made_like(duel: Duel, side: Side, target: Target, source: Side) -> tuple[Target, Failure]:
    """The side with the settings of `source`, which has run; and a notice of what was carried over, and what not."""
    seen = {name: value for name, value in effective(duel, source).items() if name not in assumed(duel, source)}
    extras = duel.setups[source].extras if source in duel.setups else None
    one_engine = source in duel.backends and duel.backends[source].engine == engine_name(target)
    unseen = [str(key) for key in START_SETTINGS if key not in (*seen, SetupKey.MODEL, SetupKey.KV_CACHE_VALUES)]
    if seen.get(SetupKey.KV_CACHE_VALUES) == seen.get(SetupKey.KV_CACHE):
        seen.pop(SetupKey.KV_CACHE_VALUES, None)
    varied = replace(target, like=None, made_like=source)
    carried, own, lacking = [], [], []
    for name, value in {**seen, **(extras or {})}.items():
        text = f"{name}={setting_text(value)}"
        if has_own(target, name):
            own.append(text)
        elif not can_set(target, name) or not (name in seen or one_engine):
            # A switch that the engine does not have is off.
            if not (name == SetupKey.CPU_MOE and value is False):
                lacking.append(text)
        else:
            try:
                varied = vary(varied, {name: value})
                carried.append(text)
            except UsageError:
                lacking.append(text)
    this, other = side.upper(), source.upper()
    reasons = {f"{this} has its own": own, f"{this} cannot take": lacking, f"not seen on {other}": unseen}
    left = "; ".join(f"{', '.join(names)} ({reason})" for reason, names in reasons.items() if names)
    detail = f"{', '.join(carried) or 'nothing'}."
    if left:
        detail += f" Not carried over: {left}."
    return varied, Failure(f"{this} takes these settings from {other}", detail=detail)
