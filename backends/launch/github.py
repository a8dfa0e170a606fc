"""GitHub's REST API for releases: paging, rate limits, and downloads that are held against their digests."""

import hashlib
import io
import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import IO, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from backends.launch.downloads import OnBytes, download_errors
from backends.model.errors import BackendError, UsageError
from backends.protocols.json_fields import parse_json, text_at
from backends.system.http import streamed

API_VARIABLE = "LLMDUEL_GITHUB_API"
TOKEN_VARIABLES = ("GITHUB_TOKEN", "GH_TOKEN")
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_CHECKSUMS = "sha256sum.txt"


class Asset(Struct, frozen=True):
    name: str
    size: int
    browser_download_url: str
    digest: str | None = None
    """GitHub has none for older uploads."""

    @property
    def sha256(self) -> str | None:
        found = re.fullmatch(r"sha256:([0-9a-f]{64})", self.digest or "")
        return found[1] if found else None


class Release(Struct, frozen=True):
    tag_name: str
    assets: tuple[Asset, ...] = ()
    prerelease: bool = False
    draft: bool = False

    def asset(self, name: str) -> Asset | None:
        return next((asset for asset in self.assets if asset.name == name), None)


class _Reference(Struct):
    ref: str


def api_address() -> str:
    return os.environ.get(API_VARIABLE, "").rstrip("/") or "https://api.github.com"


def release(repository: str, tag: str | None) -> Release | None:
    """With no tag, the one that its makers call the latest."""
    return next(_pages(repository, f"releases/tags/{tag}" if tag else "releases/latest", Release), None)


def release_pages(repository: str) -> Iterator[list[Release]]:
    """The newest first. Each page costs a request."""
    return _pages(repository, "releases?per_page=100", list[Release])


def tags(repository: str, start: str) -> list[str]:
    """Those with this start. Unlike the list of releases, it has no limit."""
    pages = _pages(repository, f"git/matching-refs/tags/{start}", list[_Reference])
    return [each.ref.removeprefix("refs/tags/") for page in pages for each in page]


def with_digests(assets: list[Asset], of: Release) -> list[Asset]:
    """The release's file of checksums stands in where the API has no digest."""
    if all(asset.sha256 for asset in assets) or not (checksums := of.asset(_CHECKSUMS)):
        return assets
    lines = re.findall(r"^([0-9a-f]{64}) [ *](?:\S*/)?(\S+)", read_text(checksums), re.MULTILINE)
    listed = {name: f"sha256:{digest}" for digest, name in lines}
    return [each if each.sha256 else msgspec.structs.replace(each, digest=listed.get(each.name)) for each in assets]


def read_text(asset: Asset) -> str:
    fetch(asset, content := io.BytesIO(), lambda arrived: None)
    return content.getvalue().decode(errors="replace")


def fetch(asset: Asset, file: IO[bytes], on_bytes: OnBytes) -> None:
    """No token goes with it: the file comes from another host than the API's."""
    digest, arrived = hashlib.sha256(), 0
    with download_errors(f"download {asset.name}"), streamed(asset.browser_download_url) as (status, headers, pieces):
        if status != 200:
            raise _refusal(asset.name, status, headers, b"", token_helps=False)
        for piece in pieces:
            if (arrived := arrived + len(piece)) > asset.size:
                break
            file.write(piece)
            digest.update(piece)
            on_bytes(arrived)
    advice = "Nothing was installed. Try again; a proxy may have changed it."
    if arrived != asset.size:
        came = f"{arrived:,}" if arrived < asset.size else "more"
        raise BackendError(f"{asset.name} should have {asset.size:,} bytes, and {came} came.", advice)
    if asset.sha256 not in (None, digest.hexdigest()):
        raise BackendError(
            f"{asset.name} has the SHA-256 {digest.hexdigest()}, not the published {asset.sha256}.", advice
        )


def _token() -> tuple[str, str]:
    """The variable and its value, or two empty texts."""
    name = next((name for name in TOKEN_VARIABLES if os.environ.get(name, "").strip()), "")
    token = os.environ.get(name, "").strip()
    # The HTTP library would quote it in its own error.
    if not re.fullmatch("[!-~]*", token):
        raise UsageError(
            f"{name} holds no token: it has a space or a sign that no token has.", "Set it anew, or unset it."
        )
    return name, token


def _pages(repository: str, route: str, kind: Any) -> Iterator[Any]:
    """There are none where GitHub has no such thing."""
    url, token = f"{api_address()}/repos/{repository}/{route}", _token()[1]
    sent = _HEADERS | ({"Authorization": f"Bearer {token}"} if token else {})
    while True:
        with download_errors(f"ask GitHub for the releases of {repository}", writes=False):
            with streamed(url, sent) as (status, headers, pieces):
                body = b"".join(pieces)
            if status == 404:
                return
            if status != 200:
                raise _refusal(f"the releases of {repository}", status, headers, body, token_helps=True)
            page = msgspec.json.decode(body, type=kind)
        yield page
        if not (following := re.search(r'<([^>]+)>;\s*rel="next"', headers.get("link", ""))):
            return
        if urlsplit(url := following[1])[:2] != urlsplit(api_address())[:2]:
            raise BackendError(
                f"GitHub's list for {repository} goes on at another host, {urlsplit(url).hostname}.",
                f"Check {API_VARIABLE}, and any proxy.",
            )


def _refusal(wanted: str, status: int, headers: Mapping[str, str], body: bytes, token_helps: bool) -> BackendError:
    variable, token = _token() if token_helps else ("", "")
    said = text_at(parse_json(body), "message")
    said = said.replace(token, "***") if token else said
    if status == 401 and token:
        return BackendError(f"GitHub refused the token in {variable}.", "Renew it, or unset it: releases are public.")
    spent = headers.get("x-ratelimit-remaining") == "0"
    if not (status == 429 or (status == 403 and (spent or "retry-after" in headers or "rate limit" in said))):
        return BackendError(f"GitHub answered {status} for {wanted}", "Try again later.", said[:200])
    after, reset = (_number(headers.get(name, "")) for name in ("retry-after", "x-ratelimit-reset"))
    wait_s = max(1, after or (reset - time.time() if spent and reset else 60))
    until = time.strftime("%H:%M", time.localtime(time.time() + wait_s + 59))
    allowed = _number(headers.get("x-ratelimit-limit", "")) if spent else 0
    limit = f"rate limit of {allowed:,} requests an hour" if allowed else "rate limit"
    raising = ""
    if token_helps and not token:
        raising = f", or set {TOKEN_VARIABLES[0]} to a token, which needs no permissions"
    return BackendError(
        f"GitHub's {limit} is used up{f' for the token in {variable}' if token else ''}.",
        f"Try again at {until}, in {math.ceil(wait_s / 60)} min{raising}.",
    )


def _number(header: str) -> int:
    return int(header) if re.fullmatch(r"[0-9]{1,10}", header) else 0
