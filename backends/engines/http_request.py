"""The bytes of a request. They go to the address given and nowhere else: no proxy is used, and no redirect followed."""

import h11

from backends.engines.target import Target


def encode_request(http: h11.Connection, target: Target, route: str, content: bytes | None) -> bytes:
    """A GET, unless there is content."""
    headers = {
        "Host": target.address.authority,
        "User-Agent": "llmduel",
        "Accept": "*/*",
        "Accept-Encoding": "identity",
        **({"Content-Type": "application/json", "Content-Length": str(len(content))} if content else {}),
        **target.headers,
    }
    head = h11.Request(
        method="POST" if content else "GET", target=target.address.locate(route), headers=[*headers.items()]
    )
    return http.send(head) + http.send(h11.Data(content or b"")) + http.send(h11.EndOfMessage())
