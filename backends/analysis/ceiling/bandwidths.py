"""The memory bandwidth of GPUs whose driver does not give it, by their makers' figures."""

import re

from backends.model.readings import GpuReading

_GBPS = {
    r"M1": 68,
    r"M[23]": 100,
    r"M4": 120,
    r"M5": 153,
    r"M[12] Pro": 200,
    r"M3 Pro": 150,
    r"M4 Pro": 273,
    r"M5 Pro": 307,
    r"M[12] Max": 400,
    r"M[12] Ultra": 800,
    r"M3 Ultra": 819,
    r"GB10": 273,
    r"80[56]0S": 256,
    r"RX 6600": 224,
    r"RX 6700 XT": 384,
    r"RX (6800|6800 XT|6900 XT)": 512,
    r"RX 7600( XT)?": 288,
    r"RX 7700 XT": 432,
    r"RX 7800 XT": 624,
    r"RX 7900 GRE": 576,
    r"RX 7900 XT": 800,
    r"RX 7900 XTX": 960,
    r"RX 9060 XT": 322,
    r"RX 9070( XT)?|AI PRO R9700": 645,
    r"Arc A380": 186,
    r"Arc A750": 512,
    r"Arc B570": 380,
    r"Arc (B580|Pro B60)": 456,
    r"Arc Pro B50": 224,
}
"""By a pattern for the whole short name, as a longer one is another card, or stands for several."""
_GBPS_BY_CORES = {
    ("M3 Max", 30): 300,
    ("M3 Max", 40): 400,
    ("M4 Max", 32): 410,
    ("M4 Max", 40): 546,
    ("M5 Max", 32): 460,
    ("M5 Max", 40): 614,
}
_A770_GBPS, _LARGE_A770_GBPS, _SMALL_A770_BYTES = 512, 560, 9 * 2**30
_BRANDS = re.compile(r"\((R|TM)\)|\b(NVIDIA|GeForce|AMD|Radeon|Intel|Apple|Graphics)\b", re.IGNORECASE)


def short_name(gpu: GpuReading) -> str:
    """`RTX 3090` for `NVIDIA GeForce RTX 3090`."""
    return " ".join(_BRANDS.sub(" ", gpu.name).split()) or "GPU"


def listed_gbps(gpu: GpuReading) -> int | None:
    name = short_name(gpu)
    if name == "Arc A770" and gpu.total_bytes:
        return _LARGE_A770_GBPS if gpu.total_bytes > _SMALL_A770_BYTES else _A770_GBPS
    for pattern, gbps in _GBPS.items():
        if re.fullmatch(pattern, name, re.IGNORECASE):
            return gbps
    return _GBPS_BY_CORES.get((name, gpu.cores or 0))
