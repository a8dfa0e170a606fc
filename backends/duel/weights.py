"""Tells two GGUF files apart, without reading gigabytes."""

import hashlib
from functools import lru_cache
from pathlib import Path

from backends.errors import Problem

_KEYS = ("general.file_type", "general.architecture", ".block_count")
_SAMPLES, _SAMPLE_BYTES = 16, 4096
# llama.cpp's numbers for `general.file_type`.
_QUANTISATIONS = dict(enumerate(("F32", "F16", "Q4_0", "Q4_1"))) | {
    **dict(enumerate(("Q8_0", "Q5_0", "Q5_1", "Q2_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K_S", "Q4_K_M"), 7)),
    **dict(enumerate(("Q5_K_S", "Q5_K_M", "Q6_K", "IQ2_XXS", "IQ2_XS", "Q2_K_S", "IQ3_XS", "IQ3_XXS"), 16)),
    **dict(enumerate(("IQ1_S", "IQ4_NL", "IQ3_S", "IQ3_M", "IQ2_S", "IQ2_M", "IQ4_XS", "IQ1_M", "BF16"), 24)),
    **dict(enumerate(("TQ1_0", "TQ2_0", "MXFP4"), 36)),
}


def weight_traits(path: Path) -> dict[str, str]:
    """Empty where the file is not a GGUF that can be read."""
    try:
        status = path.stat()
        return _traits(path, status.st_size, status.st_mtime_ns) if path.is_file() else {}
    except (OSError, ValueError, Problem):
        return {}


@lru_cache(8)
def _traits(path: Path, size: int, modified_ns: int) -> dict[str, str]:
    from backends.tokens import gguf_file

    digest = hashlib.sha256()
    with path.open("rb") as file:
        if file.read(len(gguf_file.MAGIC)) != gguf_file.MAGIC:
            return {}
        for sample in range(_SAMPLES):
            file.seek(size * sample // _SAMPLES)
            digest.update(file.read(_SAMPLE_BYTES))
    traits = {"weights": f"{size / 1e6:,.0f} MB, id {digest.hexdigest()[:6]}"}
    metadata = gguf_file.read_metadata(path, lambda key: key.endswith(_KEYS))
    if isinstance(kind := metadata.get("general.file_type"), int):
        traits["quantisation"] = _QUANTISATIONS.get(kind, f"type {kind}")
    if isinstance(layers := metadata.get(f"{metadata.get('general.architecture')}.block_count"), int) and layers > 0:
        traits["layers"] = str(layers)
    return traits
