import math

import pytest

from backends.protocols.json_fields import parse_json


@pytest.mark.parametrize(
    ("data", "value"),
    [
        (rb'"\ud83d\uDE00"', "😀"),
        (rb'"a\ud83d"', "a?"),
        (rb'"\ude00\ud83d\ud83d\ude00"', "??😀"),
        (rb'"\\ud83d \\\ud83d"', r"\ud83d \?"),
        (b'"\xf0\x9f"', "\ufffd"),
        (b'\xef\xbb\xbf {"a": 1}\r\n', {"a": 1}),
        (b'[-Infinity, 1e999, "NaN"]', [-math.inf, math.inf, "NaN"]),
        (b"1" + b"0" * 30, 10**30),
    ],
)
def test_what_servers_send_beside_strict_json_is_read(data, value):
    assert parse_json(data) == value


def test_nan_is_read():
    assert math.isnan(parse_json(b'{"logprob": NaN}')["logprob"])


@pytest.mark.parametrize(
    "data", [b"", b'{"a": ', b"{} {}", b"[" * 99_999, b"9" * 5000], ids=lambda data: str(len(data))
)
def test_what_is_not_json_is_none(data):
    assert parse_json(data) is None
