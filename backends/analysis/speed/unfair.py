"""The reasons for which two sides' figures cannot be compared. `fairness.py` finds out which of them holds."""

from enum import Enum


class Unfair(Enum):
    """Each value is the reason in words. `{culprit}` is a side, a recording or a device."""

    CONCURRENT = "several requests at once"
    SWEEP = "a sweep"
    IN_TURNS = "the sides ran one after the other"
    NO_TOKEN_COUNT = "a server gives no token count"
    THROTTLING = "the {culprit} was throttling"
    SHARED_DEVICE = "both sides ran at once on one device"
    SHARED_BY_SEVERAL = "sides ran at once on one device"
    SHARED_WITH_A_THIRD = "{culprit} ran at once on one device"
    SHARED_IN_RECORDING = "{culprit} shared a device with another side"
    SERVER_CHANGED = "{culprit}'s server changed midway"
    DRAFTS_REPEATED = "{culprit}'s drafts came from its earlier replies"
    TRUNCATED = "{culprit}'s prompt was truncated"
    CONTEXT_SHIFT = "{culprit}'s context shifted"
    CACHE_HIT = "{culprit}'s prompt came from its cache"
    HELD_CALL = "{culprit}'s TTFT includes more of a tool call"
    OTHER_DEVICES = "the sides' power is read on different kinds of device"
    SERVER_START = "only {culprit}'s load includes starting its server"
    OTHER_PROMPTS = "the prompts differ"
    REPLY_LENGTHS = "the replies differ in length"
