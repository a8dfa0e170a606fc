"""Untimed requests: those that ask a server about itself between runs."""

import asyncio
import ssl
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import httpx
import msgspec

from backends.clients.complaints import SEE_LOG, read_complaint
from backends.clients.fields import parse_json
from backends.clients.target import Target
from backends.errors import BackendError

QUICK_S = 10.0
SLOW_S = 120.0
"""For a request that may have to tokenize a long prompt, or send a vocabulary."""
MAX_ANSWER_BYTES = 256 * 2**20
_CONNECT_LEAD_S = 0.2
"""Lets a connection that never opens be told from an answer that never ends."""


class UnreachableError(BackendError):
    def __init__(self, url: str, cause: str) -> None:
        advice = "Start the server, or check the address."
        if "mismatch" in cause:
            advice = "Use the host name that its certificate was made for."
        elif "CERTIFICATE" in cause:
            advice = "Name the file of its certificate authority in SSL_CERT_FILE."
        elif "SSL" in cause:
            advice = "If the server does not use TLS, write http:// for https://."
        super().__init__(f"Cannot connect to {url}: {cause}.", advice)


@dataclass(frozen=True)
class Answer:
    status: int
    headers: httpx.Headers
    body: bytes

    @cached_property
    def json(self) -> Any:
        """None unless the request succeeded."""
        return parse_json(self.body) if self.status == 200 else None

    def error(self) -> BackendError:
        failure = read_complaint(self.body, self.status).failure
        return BackendError(failure.message, failure.advice)


class Probe:
    def __init__(self, target: Target, quick_s: float = QUICK_S) -> None:
        self._target = target
        self._quick_s = quick_s
        self._verify = ssl.create_default_context() if target.address.scheme == "https" else False

    async def get(self, route: str) -> Answer:
        return await self._ask("GET", route, None, self._quick_s)

    async def post(self, route: str, body: dict[str, Any]) -> Answer:
        return await self._ask("POST", route, msgspec.json.encode(body), SLOW_S)

    async def _ask(self, method: str, route: str, content: bytes | None, limit_s: float) -> Answer:
        url = self._target.address.url
        headers = self._target.headers | ({"Content-Type": "application/json"} if content else {})
        timeout = httpx.Timeout(None, connect=self._quick_s)
        # No proxy and no redirect: a prompt or key goes to the address given and nowhere else.
        # No kept connection: some servers hold a worker thread for each.
        try:
            async with (
                httpx.AsyncClient(trust_env=False, verify=self._verify, timeout=timeout) as http,
                asyncio.timeout(limit_s + _CONNECT_LEAD_S),
                http.stream(method, url + route, content=content, headers=headers) as response,
            ):
                body = await _body_of(response)
        except httpx.ConnectTimeout:
            raise UnreachableError(url, f"no answer in {self._quick_s:g} s") from None
        except httpx.ConnectError as error:
            refused = "All connection attempts failed" in str(error)
            raise UnreachableError(url, "nothing is listening" if refused else str(error)) from None
        except TimeoutError:
            raise BackendError(
                f"{url} took the connection, but did not answer {route} in {limit_s:g} s.",
                "The server may be stuck. See its log, or restart it.",
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            cause = self._target.without_key(str(error).encode()).decode().rstrip(".") or "the connection was reset"
            advice = SEE_LOG if self._verify else f"If the server uses TLS, write https:// for http://. {SEE_LOG}"
            raise BackendError(f"{url} gave no HTTP answer: {cause}.", advice) from None
        body = body if response.status_code == 200 else self._target.without_key(body)
        return Answer(response.status_code, response.headers, body)


async def _body_of(response: httpx.Response) -> bytes:
    body = bytearray()
    async for data in response.aiter_bytes():
        body += data
        if len(body) > MAX_ANSWER_BYTES:
            raise BackendError(
                f"The server's answer to {response.url.path} is over {MAX_ANSWER_BYTES >> 20} MiB.",
                "Check that the address is an LLM server's.",
            )
    return bytes(body)
