"""The reference of engines, and of the model architectures whose sizes llmduel can work out."""

from backends.analysis.ceiling.tensors import ARCHITECTURES
from backends.engines.table import ENGINES
from tests.reference.markdown import in_code, paragraph, table

TITLE = "Engines and architectures"
SOURCE = "the engines' table"


def blocks():
    yield paragraph("""
        An engine's name, given as a side, stands for its usual ports on this machine. In JSON, `engine` is the first
        name in its row. [Servers](../servers.md) says how they differ, and [Limits](../limits.md)
        which have run for real.""")
    yield table(("Engine", "Names", "Ports", "`--api`", "`--raw`"), map(_cells, ENGINES.values()))
    yield "## Detection"
    yield "A server is the first engine for which one of these lines holds in full."
    yield "\n".join(
        f"- {engine.title}: " + " and ".join(f"`{signature}`" for signature in signatures)
        for engine in ENGINES.values()
        for signatures in engine.fingerprints
        if signatures
    )
    yield "## Architectures"
    yield "[The ceiling](../method.md#the-ceiling) is worked out for these, and for no other:"
    yield paragraph(in_code(sorted(ARCHITECTURES)))


def _cells(engine):
    ports = [", ".join(map(str, engine.ports))]
    ports += [f"`{alias}`: {', '.join(map(str, own))}" for alias, own in engine.aliases.items() if own]
    if engine.host_variable:
        ports.append(f"or `{engine.host_variable}`")
    names = in_code((engine.name, *engine.aliases))
    return engine.title, names, "; ".join(ports), in_code(engine.apis), "yes" if engine.raw_api else "no"
