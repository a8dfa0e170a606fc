"""What a row of the engines' table can say."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct

from backends.model.requests import Settings
from backends.model.setup import Setup, SetupKey, SetupValue, setting_text, setup_value
from backends.protocols.api import Dialect
from backends.protocols.json_fields import EACH, JsonPath

LISTING = "/v1/models"


def keys(text: str) -> frozenset[str]:
    return frozenset(text.split())


SAMPLER_KEYS = keys("top_k min_p repeat_penalty")
OLLAMA_ONLY_KEYS = keys("num_ctx num_keep num_batch num_gpu num_thread keep_alive truncate shift")
OLLAMA_ONLY_KEYS |= keys("main_gpu use_mmap draft_num_predict runner")


class Field(Struct, frozen=True):
    route: str
    path: JsonPath


class Signature(Struct, frozen=True):
    """Something in the answer to a GET that tells one engine from another."""

    route: str
    path: JsonPath = ()
    """Without one, the pattern is for the body, whatever the status."""
    pattern: str | None = None
    """For the whole text, which is empty where there is none. Without a pattern, any value will do."""
    header: str | None = None
    """Read in place of the path."""

    def __str__(self) -> str:
        place = f"header {self.header}" if self.header else ".".join(map(str, self.path)) or "body"
        return f"{self.route} {place} " + ("is present" if self.pattern is None else f"matches {self.pattern!r}")


def owned_by(pattern: str) -> Signature:
    return Signature(LISTING, ("data", 0, "owned_by"), pattern)


class ModelRoute(Struct, frozen=True):
    """A route that tells of models without loading one. The paths after `entries` start at one model's entry."""

    route: str
    entries: JsonPath | None = ("data", EACH)
    """None where the whole page is about the one model that the server holds, which answers to any name."""
    name: JsonPath = ("id",)
    context_length: JsonPath | None = None
    trained: JsonPath | None = None
    loaded: JsonPath | None = None
    posted: bool = False
    """It is the answer to a request to tokenize."""
    only_context: bool = False
    """It is not asked for once the context length is known."""
    reserved: int = 0
    """By how many tokens the figure at `context_length` is under the context length."""


class CountRoute(Struct, frozen=True):
    route: str
    result: str
    api: str = "openai"
    """Whose request it takes."""
    prompt_key: str | None = None
    """Where it wants the messages or the raw text, if not where that request has them."""
    flaw: str = ""
    """Why its count of messages is a few tokens from what the model reads."""
    takes_tools: bool = True


def split_flags(words: Sequence[str]) -> Iterator[tuple[str, str | None, Sequence[str]]]:
    """Each flag, its value if it has one, and the words that spell the two. Any other word comes as a flag."""
    place = 0
    while place < len(words):
        flag, equals, attached = words[place].partition("=")
        following = words[place + 1] if place + 1 < len(words) else "-"
        takes_next = flag.startswith("-") and not equals and not re.match(r"--?([A-Za-z][\w.-]*)?(=|\Z)", following)
        if takes_next:
            yield flag, following, words[place : place + 2]
            place += 2
        else:
            yield flag, attached if equals else None, words[place : place + 1]
            place += 1


class ServerFlag(Struct, frozen=True):
    """A start-up setting that bears on speed. Only these are read from a process: its others may hold secrets."""

    key: SetupKey
    flags: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    request_key: str | None = None
    negations: tuple[str, ...] = ()
    """Flags that turn it off."""
    negated_variable: str | None = None
    """Turns it off whatever its value is, and beats the others."""
    default: SetupValue = None
    """As documented, up to the engine's `defaults_until`. None where it depends on the model or the machine."""

    def words(self, value: object) -> list[str]:
        if self.negations:
            return [self.flags[0] if value else self.negations[0]]
        if self.key is SetupKey.CPU_MOE:
            if value is True:
                return [self.flags[1]]
            return [self.flags[-1], str(value)] if value else []
        return [self.flags[0], setting_text(value)]

    @property
    def all_variables(self) -> tuple[str, ...]:
        return (*self.variables, self.negated_variable) if self.negated_variable else self.variables

    @property
    def spellings(self) -> set[str]:
        """What a person might call it in a request."""
        words = (self.key, *self.flags, *(name.partition("_")[2].removeprefix("ARG_") for name in self.variables))
        return {re.sub("[ -]", "_", word.lstrip("-").lower()) for word in words}

    def read(self, command: Sequence[str], environment: Mapping[str, str] | None, chosen: Settings) -> Setup:
        """Empty where the process's variables cannot be read, and could have set it."""
        if self.request_key in chosen:
            return {self.key: setup_value(str(chosen[self.request_key]))}
        for typed, value, _ in reversed(list(split_flags(command))):
            flag = typed.replace("_", "-")
            if flag in self.negations:
                return {self.key: "off"}
            if flag in self.flags:
                return {} if value == "" else {self.key: setup_value(value or "on")}
        if not command or (self.variables and environment is None):
            return {}
        if self.negated_variable in (environment or {}):
            return {self.key: "off"}
        values = (environment[name] for name in self.variables if environment and environment.get(name))
        return {self.key: next(map(setup_value, values), None)}


class Launch(Struct, frozen=True):
    """How llmduel starts an engine."""

    arguments: tuple[str, ...]
    """They follow the program, and may hold {model} and {port}."""
    variables: Callable[[int | None, int | None, str | None], Mapping[str, int | str | None]]
    """From the context length, the number of slots and the model's name. None leaves each to the server."""
    ready_route: str = LISTING
    model_store: bool = False
    """It is given a private store that holds the model, and its port, with no word of either in its command."""
    version_prefix: str | None = None
    """Set where a package's version, with this before it, is truer than what the build says of itself."""


class TruncationRule(Struct, frozen=True):
    """One way of truncating a prompt to fit. The first few tokens and the tail stay."""

    description: str
    kept: Callable[[int, int], int]
    """The length that is left, from the context length and the number of first tokens that stay."""


class Engine(Struct, frozen=True):
    name: str
    title: str
    context_advice: str
    """How a person gives this server a larger context length. `{n}` stands for the size."""
    context_flag: ServerFlag | None = None
    """The flags and the variable that set the context length, where llmduel reads them."""
    slots_advice: str = "Give the server more slots, or a larger prompt cache."
    """How it keeps one chat in its cache while it answers another."""
    ports: tuple[int, ...] = ()
    host_variable: str | None = None
    """Its own clients take its address from this."""
    aliases: Mapping[str, tuple[int, ...]] = {}
    """Other spellings, and forks that cannot be told from it, each with its own usual ports if it has any."""
    fingerprints: tuple[tuple[Signature, ...], ...] = ()
    """A server is this engine if it has all the signatures of any one. They are tried in order."""
    version: Field | None = None
    running: Field | None = None
    """The names of the models that can answer, where the listing is a catalogue."""
    digests: Field | None = None
    """Those of its models' weights, where a model keeps its name when they are replaced."""
    pages: tuple[ModelRoute, ...] = ()
    """Each fact is taken from the first page that has it."""
    count: CountRoute | None = None
    unload_route: str | None = None
    apis: tuple[str, ...] = ("openai", "anthropic", "responses")
    """The first is the default."""
    raw_api: str | None = "completions"
    """The route that takes a prompt with no chat template."""
    program: str | None = None
    """Finds the server's process when the system hides who owns its port."""
    launch: Launch | None = None
    reads: frozenset[str] | None = None
    """The request keys that it reads beyond OpenAI's own. None where they are not known."""
    dialect: Dialect = Dialect()
    openai_ignores: frozenset[str] = OLLAMA_ONLY_KEYS
    passes_over: Mapping[str, frozenset[str]] = {}
    """By API, the further settings and parts of a request that it does not read there."""
    part_breaks: Mapping[str, Mapping[str, str]] = {}
    """By API and role, what it puts between the text parts of a message, where that is not one line break."""
    openai_refuses: frozenset[str] = frozenset()
    """Keys that are left out from the start, unless the user chose them."""
    guesses_opening_count: bool = False
    """The prompt count that opens its Anthropic stream is an estimate."""
    may_count_before_cutting: bool = False
    truncates_only_at_limit: bool = False
    """A low count on a prompt that fits the context cannot be truncation."""
    server_flags: tuple[ServerFlag, ...] = ()
    worker_flags: tuple[ServerFlag, ...] = ()
    """Further settings that it gives its worker, which can be read and not set."""
    defaults_until: tuple[int, ...] = ()
    """The newest release for which the flags' defaults were checked. None is assumed for a later one."""
    log_start: str | None = None
    """Finds where its log begins to tell of loading the model, for which {weights} stands."""
    set_by_variables: bool = False
    """A user can give it variables, and none of those flags."""
    truncation_rules: tuple[TruncationRule, ...] = ()
    context_key: str | None = None
    """The request setting that sets the context length, on the engine's own routes."""
    uncached_count_versions: tuple[tuple[int, ...], ...] = ()
    """Releases whose prompt count leaves out cached tokens."""

    def flag_for(self, name: str) -> ServerFlag | None:
        return next((flag for flag in self.server_flags if flag.key == name), None)

    def has_known_defaults(self, version: str | None) -> bool:
        """llama.cpp numbers its builds, and one that was packaged without its history calls itself b0 or b1."""
        build = re.match(r"b(\d{2,9})\b", version or "")
        numbers = (int(build[1]),) if build else release(version)
        return len(numbers) == len(self.defaults_until) > 0 and numbers <= self.defaults_until

    def truncation_rule(self, context: int | None, read: int, head: int = 4) -> TruncationRule | None:
        """The rule that gives this count. It is told by the count, as a build from source has no version."""
        heads = (head, head + 1)  # BOS may stay as well
        return next(
            (rule for rule in self.truncation_rules for h in heads if context and rule.kept(context, h) == read), None
        )


def release(version: str | None) -> tuple[int, ...]:
    """A version as numbers that sort. Empty for a build from source, which calls itself 0.0.0."""
    found = re.match(r"v?(\d+)\.(\d+)\.(\d+)", version or "")
    numbers = tuple(map(int, found.groups())) if found else ()
    return numbers if any(numbers) else ()


def older_than(version: str | None, first: tuple[int, ...]) -> bool:
    """A version that says nothing is taken to be recent."""
    return () < release(version) < first
