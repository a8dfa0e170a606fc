"""Untimed requests: those that ask a server about itself between runs."""

import asyncio
import re
import ssl
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import h11
import msgspec

from backends.engines.connecting import HAPPY_EYEBALLS_S, cause_of
from backends.engines.http_request import encode_request
from backends.engines.target import Target
from backends.model.errors import BackendError
from backends.protocols.error_parsing import SEE_LOG, parse_error
from backends.protocols.framing import Inflater
from backends.protocols.json_fields import parse_json

QUICK_S = 10.0
SLOW_S = 120.0
"""For a request that may have to tokenize a long prompt, or send a vocabulary."""
MAX_ANSWER_BYTES = 256 * 2**20


class UnreachableError(BackendError):
    def __init__(self, url: str, cause: str) -> None:
        advice = "Start the server, or check the address."
        if "mismatch" in cause:
            advice = "Use the host name that its certificate was made for."
        elif "CERTIFICATE" in cause:
            advice = "Name the file of its certificate authority in SSL_CERT_FILE."
        elif "SSL" in cause:
            advice = "If the server does not use TLS, write http:// for https://."
        super().__init__(f"Cannot connect to {url}", advice, f"{cause}.")


class StillLoadingError(BackendError):
    def __init__(self, url: str) -> None:
        super().__init__(f"{url} is still loading its model.", "Try again when it is ready.")


def says_loading(status: int, body: bytes) -> bool:
    words = body.lower()
    return status == 503 and b"loading" in words and not re.search(rb"fail|error (while )?loading", words)


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]
    """By their names in small letters."""
    body: bytes

    @cached_property
    def json(self) -> Any:
        """None unless the request succeeded."""
        return parse_json(self.body) if self.status == 200 else None

    def error(self) -> BackendError:
        failure = parse_error(self.body, self.status).failure
        return BackendError(failure.summary, failure.advice, failure.detail)


class Probe:
    def __init__(self, target: Target, quick_s: float = QUICK_S) -> None:
        self._target = target
        self._quick_s = quick_s
        self._tls = ssl.create_default_context() if target.address.scheme == "https" else None

    async def get(self, route: str) -> Response:
        return await self._ask(route, None, self._quick_s)

    async def post(self, route: str, body: dict[str, Any]) -> Response:
        return await self._ask(route, msgspec.json.encode(body), SLOW_S)

    async def _ask(self, route: str, content: bytes | None, limit_s: float) -> Response:
        """On a connection of its own: some servers hold a worker thread for each that is kept."""
        address, http = self._target.address, h11.Connection(h11.CLIENT)
        try:
            async with asyncio.timeout(self._quick_s):
                reader, writer = await asyncio.open_connection(
                    address.host, address.port, ssl=self._tls, happy_eyeballs_delay=HAPPY_EYEBALLS_S
                )
        except OSError as error:
            raise UnreachableError(address.url, cause_of(error, self._quick_s)) from None
        try:
            async with asyncio.timeout(limit_s):
                writer.write(encode_request(http, self._target, route, content))
                answer = await _read_answer(http, reader, route)
        except TimeoutError:
            raise BackendError(
                f"{address.url} took the connection, but did not answer {route} in {limit_s:g} s.",
                "The server may be stuck. See its log, or restart it.",
            ) from None
        except (h11.RemoteProtocolError, OSError) as error:
            hung_up = isinstance(error, OSError) or http.trailing_data == (b"", True)
            advice = SEE_LOG if self._tls else f"If the server uses TLS, write https:// for http://. {SEE_LOG}"
            cause = "it hung up" if hung_up else "it sent something else"
            raise BackendError(f"{address.url} gave no HTTP answer: {cause}.", advice) from None
        finally:
            writer.transport.abort()
        return answer if answer.status == 200 else replace(answer, body=self._target.without_key(answer.body))


async def _read_answer(http: h11.Connection, reader: asyncio.StreamReader, route: str) -> Response:
    status, headers, body = 0, {}, bytearray()
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            http.receive_data(await reader.read(2**16))
        elif isinstance(event, h11.Response):
            status, inflater = event.status_code, Inflater(event)
            headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
        elif isinstance(event, h11.Data):
            body += b"".join(inflater.feed(event.data))
        elif not isinstance(event, h11.InformationalResponse):
            raise ConnectionResetError
        if len(body) > MAX_ANSWER_BYTES:
            raise BackendError(
                f"The server's answer to {route} is over {MAX_ANSWER_BYTES >> 20} MiB.",
                "Check that the address is an LLM server's.",
            )
    return Response(status, headers, bytes(body))
