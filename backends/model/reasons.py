"""Why a figure is missing or in doubt. Code compares the members, and only what shows them reads their words."""

from enum import StrEnum
from typing import Self

from backends.model.errors import Failure
from backends.model.requests import Record


class Worded(StrEnum):
    """A member is recorded by its value, which must stay. Its words may change, and may have {fields}."""

    words: str

    def __new__(cls, value: str, words: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member.words = value, words or value
        return member


class MissingCause(Worded):
    REMOTE = "remote"
    RUNS_ELSEWHERE = "runs_elsewhere", "on {detail}"
    FORWARDED = "forwarded", "via {detail}"
    HIDDEN = "hidden", "process hidden"
    IN_A_CONTAINER = "in_a_container", "in a container"
    IN_WSL = "in_wsl", "in WSL"
    NO_MATCH = "no_match", "--process: no match"
    SEVERAL_MATCH = "several_match", "--process: several match"
    NOT_PERMITTED = "not_permitted", "not permitted"
    SERVER_ENDED = "server_ended", "not running"
    NO_GPU = "no_gpu", "no GPU"
    NO_GPU_IN_USE = "no_gpu_in_use", "no GPU in use"
    GPU_UNREADABLE = "gpu_unreadable", "GPU unreadable: {detail}"
    DRIVER_ERROR = "driver_error", "driver error"
    NOT_REPORTED = "not_reported", "not reported"
    NOT_LISTED = "not_listed", "not listed"
    UNIFIED_MEMORY = "unified_memory", "unified memory"
    SENSOR_FAILED = "sensor_failed", "sensor failed: {detail}"
    NO_COUNTERS = "no_counters", "no GPU counters"
    NO_ANSWER_YET = "no_answer_yet", "no answer yet"
    SCRAPE_FAILED = "scrape_failed", "{detail}"


class Missing(Record, frozen=True):
    """Why a sensor gave no figure."""

    cause: MissingCause
    detail: str = ""
    """A forwarder's or a host's name, or the error of a driver or a connection."""


def missing_text(missing: Missing | None) -> str:
    return missing.cause.words.format(detail=missing.detail) if missing else ""


class NoEnergyCause(Worded):
    """Why a run has no energy per token."""

    NO_GPU = "no_gpu", "no GPU"
    GPU_UNKNOWN = "gpu_unknown", "GPU not identified"
    NOT_REPORTED = "not_reported", "no power sensor"
    SHARED = "shared", "requests overlap"
    OTHER_PROCESS = "other_process", "other GPU load"
    TOO_SHORT = "too_short", "reply too short"
    GPU_IDLE = "gpu_idle", "GPU nearly idle"
    PARTLY_ON_CPU = "partly_on_cpu", "partly on the CPU"
    NO_RATE = "no_rate", "no decode speed"


class CountMethod(Worded):
    LENGTH = "length", "the text's length"
    SERVER = "server", "the server's tokenize route"
    VOCABULARY = "vocabulary", "the model's vocabulary"
    TOKENIZER = "tokenizer", "--tokenizer"


class DoubtCause(Worded):
    UNTESTED = "untested", "The count has not been checked against the server"
    GUESSED = "guessed", "The count is a guess: llmduel does not know how this model splits text"
    TEST_DIFFERED = "test_differed", "On a test prompt, llmduel counted {counted} tokens and the server {read}"
    MISCOUNTED = "miscounted", "llmduel counted {counted:,} tokens in a prompt, and the server {read:,}"
    IMAGES = "images", "llmduel cannot count an image's tokens, so this count is of the text alone"
    TOOLS_UNSEEN = "tools_unseen", "The server does not show how its template renders tools, calls and results"
    BAD_VOCABULARY = "bad_vocabulary", "{failure}; give a tokenizer with --tokenizer"
    FAILED = "failed", "{failure}"
    BEHIND = "behind", "Requests came faster than llmduel could count them"
    WOULD_LOAD = "would_load", "An exact count could have made the server load a model, or keep one loaded"
    UNSEEN_INPUT = "unseen_input", "llmduel did not see all the text, as with an earlier response"


class Doubt(Record, frozen=True):
    """Why the count of a prompt is not exact."""

    cause: DoubtCause
    counted: int = 0
    read: int = 0
    failure: Failure | None = None

    @property
    def text(self) -> str:
        failure = self.failure.message.rstrip(".") if self.failure else ""
        return self.cause.words.format(counted=self.counted, read=self.read, failure=failure)


class NoLimitCause(Worded):
    """Why `llmduel context` found no limit."""

    NO_COUNTS = "no_counts", "Its prompt counts are missing or do not follow the prompt's length."
    UNSTEADY = "unsteady", "Its counts are not steady enough to find a limit by."
    NOT_REACHED = "not_reached", "Its count matched every prompt up to {tokens:,} tokens; --up-to goes further."


class NoGradeCause(Worded):
    """Why `llmduel quality` gives a side no grade. {side} is the side at fault, which may be A."""

    TOO_FEW = "too_few", "too few tokens were compared"
    FAILED = "failed", "{side} failed"
    TRUNCATED = "truncated", "{side} did not read the whole prompt"
    NO_LOGPROBS = "no_logprobs", "{side} gave no logprobs"
    NO_LISTS = "no_lists", "{side} gives the logprob of only one token at each position"
    TOKEN_IDS = "token_ids", "{side} gives its tokens as numbers and the other side as text, so they cannot be matched"
    FALSE_LOGPROBS = "false_logprobs", "{side}'s logprobs are not the model's real ones"
    MISSING_LOGPROBS = "missing_logprobs", "{side} gave logprobs for only some of its tokens"
    SPECULATIVE = "speculative", "{side} uses speculative decoding, which gives drafted tokens no true logprobs"
    VOCABULARIES = "vocabularies_differ", "the vocabularies differ, or a chat template alters the prompt"
    TEMPLATES = "templates_differ", "the chat templates or the vocabularies differ"
    BASELINE_TEMPLATE = "baseline_template", "A's chat template leaves out the text of a message"
    NOISY = "noisy", "A's own replies vary too much to tell"


class DamageCause(Worded):
    """What makes a side's grade worse than its mean KL divergence would, or explains that figure.

    {side} is the side, and {count} of {prompts} show it.
    """

    LOSES_TEXT = "template_loses_text", "{side}'s chat template drops or alters a message in {count} of {prompts}"
    TURNS = "template_turns", "{side}'s chat template marks the turns differently from A's in {count} of {prompts}"
    ENDS_EARLY = "ends_early", "{side} ends its reply where A goes on, on {count} of {prompts}"
    RUNS_ON = "runs_on", "{side} goes on where A ends its reply, on {count} of {prompts}"
    CONTRADICTS = "contradicts", "{side} picks a token that A finds very unlikely, on {count} of {prompts}"


class PassCause(Worded):
    """Why a request of a watched app was only counted."""

    OTHER_ROUTE = "other_route", "not a chat, a completion or an embedding of text"
    NO_PROMPT = "no_prompt", "no prompt, as when a model is loaded or unloaded"
    UNREADABLE = "unreadable", "a body that llmduel cannot read"
    REFUSED = "refused", "refused by llmduel"
    DROPPED = "dropped", "llmduel could not keep up with the traffic"
    FAULT = "fault", "a fault in llmduel; see its log"


class LoadCause(Worded):
    """Why a server loaded a model for a request of a watched app."""

    FIRST = "first", "the first request for that model"
    OPTIONS = "options", "an option changed"
    MODEL = "model", "another model had taken its place"
    KEEP_ALIVE = "keep_alive", "it had been unloaded while idle"
    UNKNOWN = "unknown", "llmduel saw no request that explains it"
