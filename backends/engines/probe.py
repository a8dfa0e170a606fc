"""Untimed requests: those that ask a server about itself between runs."""

from typing import Any

import msgspec

from backends.engines.info_routes import Response
from backends.engines.target import Target
from backends.model.errors import BackendError
from backends.protocols.error_parsing import SEE_LOG
from backends.protocols.framing import Inflater
from backends.system.http import Client, HttpError, HttpFault, explain_connect_error

QUICK_S = 10.0
SLOW_S = 120.0
"""For a request that may have to tokenize a long prompt, or send a vocabulary."""
MAX_ANSWER_BYTES = 256 * 2**20


class UnreachableError(BackendError):
    def __init__(self, url: str, cause: str, advice: str) -> None:
        super().__init__(f"Cannot connect to {url}", advice, f"{cause}.")


class HttpProbe:
    def __init__(self, target: Target, quick_s: float = QUICK_S) -> None:
        self._target = target
        self._quick_s = quick_s
        # No connection is kept: some servers hold a worker thread for each.
        self._client = Client(target.address.url, MAX_ANSWER_BYTES)

    async def get(self, route: str) -> Response:
        return await self._ask(route, None, self._quick_s)

    async def post(self, route: str, body: dict[str, Any]) -> Response:
        return await self._ask(route, msgspec.json.encode(body), SLOW_S)

    async def _ask(self, route: str, json: bytes | None, timeout_s: float) -> Response:
        target, url = self._target, self._target.address.url_of(route)
        try:
            status, headers, body = await self._client.request(
                url, timeout_s, json, target.headers, self._quick_s, logged_url=target.shown(url)
            )
        except HttpError as error:
            raise self._explain(error, route, timeout_s) from None
        body = b"".join(Inflater(status, headers.get("content-encoding", "")).feed([body]))
        return Response(status, headers, body if status == 200 else target.without_key(body))

    def _explain(self, error: HttpError, route: str, timeout_s: float) -> BackendError:
        address = self._target.address
        match error.fault:
            case HttpFault.UNREACHABLE:
                return UnreachableError(address.url, *explain_connect_error(error.cause, self._quick_s))
            case HttpFault.TIMEOUT:
                return BackendError(
                    f"{address.url} took the connection, but did not answer {route} in {timeout_s:g} s.",
                    "The server may be stuck. See its log, or restart it.",
                )
            case HttpFault.TOO_LARGE:
                return BackendError(
                    f"The server's answer to {route} is over {MAX_ANSWER_BYTES >> 20} MiB.",
                    "Check that the address is an LLM server's.",
                )
        hint = "If the server uses TLS, write https:// for http://. " if address.scheme == "http" else ""
        cause = "it hung up" if error.fault is HttpFault.HUNG_UP else "it sent something else"
        return BackendError(f"{address.url} gave no HTTP answer: {cause}.", hint + SEE_LOG)
