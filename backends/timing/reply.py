"""Turns the stamped bytes of one HTTP exchange into events. No I/O, and no clock but the stamps."""

import math
from typing import Any

import h11
import msgspec

from backends.engines.target import Target
from backends.model.errors import BackendError, Failure
from backends.model.events import RunEnded, Status, TextArrived
from backends.model.observations import CallPiece, Position, Refusal, Unread, Usage
from backends.model.requests import Timeouts
from backends.protocols.api import Api, Update
from backends.protocols.error_parsing import SEE_LOG, parse_error
from backends.protocols.framing import Chunks, Frame, Framing, Inflater, ServerSentEvents, WholeBody
from backends.protocols.logprobs import read_positions
from backends.system.http import HEADERS

_ERROR_BODY_BYTES = 100_000
_TRAILER_S = 5
"""How long a finished reply may take over its counts and its closing frame, or an error over its words."""
_RUNAWAY_FACTOR, _RUNAWAY_MARGIN, _UNCOUNTED_REASONING = 8, 1024, 32_768
"""Wide, since a server may send a token in several chunks, overshoot, or leave reasoning out of max_tokens."""
_CHUNK_CHARS = 16
"""A longer chunk counts as several."""
_ABORTED = ("abort", "error")
_BARE_ERRORS = ({"detail"}, {"code", "message"}, {"code", "message", "type"})


class ReplyBody:
    """A response's body, with its HTTP taken off. Without `max_tokens`, a reply may be of any length."""

    def __init__(self, run: int, target: Target, api: Api, offers_tools: bool, max_tokens: int = 0) -> None:
        self.ended: RunEnded | None = None
        self.status = 0
        self.error_body = b""
        self.ttft_ms: float | None = None
        self.pieces: list[str] = []
        self.loaded_model = False
        self.keeps_logprobs = False
        self._positions: list[Position] = []
        self.run = run
        self.target = target
        self._reader = api.reader()
        self._framing: Framing = api.framing()
        self._texts: list[TextArrived] = []
        self._calls_begun: set[int] = set()
        self._waiting_id = (0, "")
        self._offers_tools = offers_tools
        self._usage = Usage()
        self._unread: Unread | None = None
        self._runaway = False
        self._text_left = _RUNAWAY_FACTOR * max_tokens + _RUNAWAY_MARGIN if max_tokens > 0 else math.inf
        self._reasoning_left = self._text_left + _UNCOUNTED_REASONING
        self._stop_reason: str | None = None
        self._last_news_t: float | None = None
        self._finished_t: float | None = None

    def sent(self, t: float) -> None:
        self._last_news_t = t

    def end(self, t: float, status: Status, failure: Failure | None = None, refusal: Refusal | None = None) -> RunEnded:
        """The first ending stands."""
        if self.ended is None:
            ended = RunEnded(t, self.run, status, self._stop_reason, self._usage, failure, refusal, self.status or None)
            positions = tuple(self._positions)
            self.ended = msgspec.structs.replace(ended, runaway=self._runaway, unread=self._unread, positions=positions)
        return self.ended

    def take_texts(self) -> list[TextArrived]:
        texts, self._texts = self._texts, []
        return texts

    def begin(self, t: float, status: int, content_type: str, streamed: bool = True) -> None:
        self.status = status
        if status != 200:
            self._finished_t = t
        whole = "application/json" in content_type and (isinstance(self._framing, ServerSentEvents) or not streamed)
        if whole or "text/html" in content_type:
            self._framing = WholeBody()

    def feed(self, t: float, data: bytes) -> None:
        if self.status == 200:
            for frame in self._framing.feed(data):
                self._read(t, frame)
        else:
            self.error_body += data
            if len(self.error_body) > _ERROR_BODY_BYTES:
                self.finish(t)

    def give_up(self, t: float, failure: Failure | None = None) -> RunEnded:
        """Many clients hang up at the last frame, and that reply is whole."""
        if self._finished_t is not None:
            self.finish(t)
        return self.end(t, "cancelled", failure)

    def finish(self, t: float) -> None:
        if self.status != 200:
            self._report_error(t, self.error_body, self.status)
            return
        for frame in self._framing.finish():
            torn = frame.json is None and frame.data.startswith((b"{", b"[")) and frame.data != b"[DONE]"
            if not torn:
                self._read(t, frame)
        self._conclude(t)

    def _read(self, t: float, frame: Frame) -> None:
        if self.ended:
            return
        data, fields = frame.data, frame.json
        if data == b"[DONE]":
            self._finished_t = self._finished_t or t
            self._conclude(t)
            return
        if not isinstance(fields, dict):
            self._report_error(t, data, None, garbled=not data.startswith(b'{"error"'))
            return
        bare = ("detail" in fields or "code" in fields) and fields.keys() in _BARE_ERRORS
        if bare or fields.get("error") or fields.get("object") == "error":
            self._report_error(t, data, None)
            return
        update = self._reader(fields)
        if self.keeps_logprobs:
            self._positions += read_positions(fields, update.reasoning + update.text)
        self._apply(t, update)

    def _apply(self, t: float, update: Update) -> None:
        self.loaded_model |= update.loading
        text, reasoning, calls = update.text, update.reasoning, update.calls and self._with_output(update.calls)
        if text or reasoning or calls:
            self._texts.append(TextArrived(t, self.run, text, reasoning, update.tokens, calls))
            if not self.pieces and self._last_news_t is not None and not self._unread:
                self.ttft_ms = (t - self._last_news_t) * 1000
            self.pieces.append(reasoning + text)
            self._last_news_t = t
            self._text_left -= math.ceil(len(text) / _CHUNK_CHARS)
            if reasoning:
                self._reasoning_left -= math.ceil(len(reasoning) / _CHUNK_CHARS)
            for piece in calls:
                self._text_left -= math.ceil(len(piece.name + piece.arguments + piece.id) / _CHUNK_CHARS)
        if update.unread and not self._unread:
            self._unread = Unread(self.target.shown(update.unread)[:40], first=not self.pieces)
        if update.usage:
            known = zip(msgspec.structs.astuple(self._usage), msgspec.structs.astuple(update.usage), strict=True)
            self._usage = Usage(*[earlier if told is None else told for earlier, told in known])
        if update.finished and self._finished_t is None:
            self._finished_t, self._stop_reason = t, update.stop_reason
        if update.last:
            self._conclude(t)
        elif (self._text_left < 0 or self._reasoning_left < 0) and not update.finished:
            self._runaway = self._finished_t is None
            self.end(self._finished_t or t, "ok")

    def _with_output(self, pieces: tuple[CallPiece, ...]) -> tuple[CallPiece, ...]:
        """An id alone is not the model's output, and waits for the first piece that is. A repeated one is left out."""
        kept = []
        for piece in pieces:
            if piece.name or piece.arguments:
                waiting = self._waiting_id[1] if self._waiting_id[0] == piece.index else ""
                call_id = "" if piece.index in self._calls_begun else piece.id or waiting
                kept.append(msgspec.structs.replace(piece, id=call_id))
                self._calls_begun.add(piece.index)
            elif piece.id:
                self._waiting_id = (piece.index, piece.id)
        return tuple(kept)

    def _report_error(self, t: float, body: bytes, status: int | None, garbled: bool = False) -> None:
        server_error = parse_error(self.target.without_key(body), status)
        failure = server_error.failure
        if garbled and not server_error.refusal:
            advice = f"Check that the address is an LLM server's. {SEE_LOG}"
            failure = Failure("The server's answer is not an LLM reply", advice, detail=failure.detail)
        self.end(t, "error", failure, server_error.refusal)

    def _conclude(self, t: float) -> None:
        if self._finished_t is None or self._stop_reason in _ABORTED:
            message = "The stream ended before the reply was finished."
            advice = f"The server may have crashed, or stopped a reply that kept repeating itself. {SEE_LOG}"
            self.end(t, "incomplete", Failure(message, advice))
        elif self.pieces:
            self.end(self._finished_t, "ok")
        elif self._unread:
            message = f"The server finished with output only in {self._unread.field!r}, which llmduel does not read."
            self.end(self._finished_t, "empty", Failure(message, "Try another prompt, or another route with --api."))
        elif self._offers_tools and self._stop_reason == "length":
            message = "The server reached its token limit and sent nothing, probably in the middle of a tool call."
            self.end(self._finished_t, "empty", Failure(message, "Raise --max-tokens."))
        else:
            advice = "Try another prompt, or a higher --max-tokens."
            self.end(self._finished_t, "empty", Failure("The server finished without any text.", advice))


class Reply(ReplyBody):
    """A request of llmduel's own, and the raw bytes of its response."""

    _inflater: Inflater

    def __init__(
        self, run: int, target: Target, api: Api, body: dict[str, Any], timeouts: Timeouts, max_tokens: int
    ) -> None:
        super().__init__(run, target, api, bool(body.get("tools")), max_tokens)
        self.route = api.route
        self._timeouts = timeouts
        self._http = h11.Connection(h11.CLIENT)
        self._chunks: Chunks | None = None
        self.request = self._encode_request(msgspec.json.encode(body))

    def _encode_request(self, content: bytes) -> bytes:
        address, http = self.target.address, self._http
        headers = {"Host": address.authority, **HEADERS, "Content-Type": "application/json"}
        headers |= {"Content-Length": str(len(content)), **self.target.headers}
        head = h11.Request(method="POST", target=address.locate(self.route), headers=[*headers.items()])
        return http.send(head) + http.send(h11.Data(content)) + http.send(h11.EndOfMessage())

    def received(self, t: float, data: bytes) -> list[TextArrived]:
        """Empty data only says that time has passed."""
        if data:
            self._parse(t, data)
        if t != self._last_news_t or self._finished_t is not None:
            self._check_timeouts(t)
        return self.take_texts()

    def closed(self, t: float) -> list[TextArrived]:
        self._parse(t, b"")
        return self.take_texts()

    def _parse(self, t: float, data: bytes) -> None:
        try:
            if self._chunks is None:
                self._parse_unchunked(t, data)
            elif data:
                self._parse_chunks(t, self._chunks, data)
            elif self.ended is None:
                self.finish(t)
        except h11.RemoteProtocolError:
            if self.status:
                self.finish(t)
            else:
                what = "answered with something that is not HTTP" if data else "hung up without answering"
                self.end(t, "error", Failure(f"The server {what}.", f"It may have crashed. {SEE_LOG}"))
        except BackendError as error:
            self.end(t, "error", error.failure)

    def _parse_unchunked(self, t: float, data: bytes) -> None:
        self._http.receive_data(data)
        while self.ended is None and (event := self._http.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Response):
                self._begin(t, event)
                # h11 has refused any other coding. An answer of these two kinds has no body, whatever it says.
                if b"transfer-encoding" in dict(event.headers) and self.status not in (204, 304):
                    self._chunks = Chunks()
                    self._parse_chunks(t, self._chunks, self._http.trailing_data[0])
                    return
            elif isinstance(event, h11.Data):
                self._take_body(t, [bytes(event.data)])
            elif not isinstance(event, h11.InformationalResponse):
                self.finish(t)

    def _parse_chunks(self, t: float, chunks: Chunks, data: bytes) -> None:
        if self.ended is None:
            self._take_body(t, chunks.feed(data))
        if chunks.ended and self.ended is None:
            self.finish(t)

    def _begin(self, t: float, response: h11.Response) -> None:
        headers = dict(response.headers)
        self.begin(t, response.status_code, headers.get(b"content-type", b"").decode("latin-1").lower())
        self._inflater = Inflater(self.status, headers.get(b"content-encoding", b"").decode("latin-1"))

    def _take_body(self, t: float, parts: list[bytes]) -> None:
        for data in self._inflater.feed(parts):
            self.feed(t, data)
            if self.ended:
                break

    def _check_timeouts(self, t: float) -> None:
        if self._finished_t is not None:
            if t - self._finished_t > _TRAILER_S:
                self.finish(t)
            return
        limit_s = self._timeouts.stall_s if self.pieces else self._timeouts.wait_s
        if self._last_news_t is None or t - self._last_news_t <= limit_s:
            return
        if self.pieces:
            message = f"The server stalled: no text for {limit_s:g} s."
            slow = "slow, or holds back a long tool call" if self._offers_tools else "slow"
            self.end(t, "incomplete", Failure(message, f"{SEE_LOG} If it is only {slow}, raise --stall-timeout."))
        else:
            message = f"The server sent no text in {limit_s:g} s."
            self.end(t, "error", Failure(message, f"{SEE_LOG} If it is only slow, raise --wait-timeout."))
