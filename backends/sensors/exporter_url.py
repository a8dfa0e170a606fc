"""An exporter's address as people type it."""

import re
from urllib.parse import urlsplit, urlunsplit


def exporter_url(text: str) -> str:
    """Raises ValueError, with what it expected."""
    text = text.strip().strip("'\"")
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        # With neither a scheme nor a port, it is more likely a slip than a server on port 80.
        usable = parts.scheme in ("http", "https") and parts.port != 0 and (parts.port or "://" in text)
        if usable and parts.hostname and "@" not in parts.netloc and re.fullmatch("[!-~]+", text):
            parts.hostname.encode("idna")
            return urlunsplit(parts._replace(path=parts.path if parts.path.strip("/") else "/metrics", fragment=""))
    except ValueError:
        pass
    raise ValueError("a URL or host:port with no password in it, such as gpubox:9400")
