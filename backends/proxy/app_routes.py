"""The routes that an app needs. Other machines get no others, which can change the server or show its prompts."""

import re

import h11

_BASE = r"(/api|/openai)?(/v\d+([a-z]+\d*)?(/openai)?)?"
_NAME = r"(/(?!\.|%2[Ee])([\w.:@+-]|%3[Aa]|%2[Ff](?!\.))+)+"
"""A model's name or a response's id. No part of it can lead up to another route."""
_UPSTREAM = re.compile(r"^/upstream/\w[\w.:@+-]*(?=/)")
"""Under this, llama-swap passes on to one model's server."""
_READS = re.compile(
    rf"/|/health|/props|/api/(tags|ps|version)|{_BASE}/models?/?|/v1/(models|responses){_NAME}"
    r"|/api/extra/(version|true_max_context_length)"
    r"|/index\.html|/bundle\.(js|css)"  # llama-server's own chat page
)
_ASKS = re.compile(
    r"/api/(chat|generate|embed|show)/?|/api/v1/(chat|generate)|/generate(_stream)?|/v1/token/(en|de)code"
    r"|/api/extra/(generate/stream|tokencount|abort)"
    rf"|{_BASE}/(chat/completions|completions?|responses(/input_tokens)?|messages(/count_tokens)?|embeddings?"
    r"|rerank(ing)?|score|classify|moderations|infill|tokenize|detokenize|apply-template"
    r"|audio/(speech|transcriptions|translations)|images/(generations|edits))/?"
)


def is_for_an_app(request: h11.Request) -> bool:
    path = _UPSTREAM.sub("", request.target.partition(b"?")[0].decode())
    headers = dict(request.headers)
    chunked = b"transfer-encoding" in headers
    # Where a server could end the body elsewhere than the relay does, it would take the rest for another request.
    if request.method == b"POST":
        in_doubt = chunked and (b"content-length" in headers or request.http_version == b"1.0")
        return not in_doubt and bool(_ASKS.fullmatch(path))
    if chunked or int(headers.get(b"content-length", 0)):
        return False
    if request.method in (b"GET", b"HEAD"):
        return bool(_READS.fullmatch(path))
    return request.method == b"OPTIONS"
