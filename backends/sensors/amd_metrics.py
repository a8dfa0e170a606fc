"""The `gpu_metrics` table of the amdgpu driver, which is where an AMD GPU says why it throttles."""

from typing import NamedTuple

from msgspec import Struct

from backends.sensors.gpu_sample import degrees


class _Layout(NamedTuple):
    """The size of one version of the table, and the offsets in it."""

    size: int
    temperature: int
    chip_status: int | None = None
    """32 bits whose meanings differ by chip. On every chip, none is set while nothing throttles."""
    mask: int | None = None
    """64 bits that mean the same on every chip."""
    counters: int | None = None


_LAYOUTS = {
    (1, 0): _Layout(80, 16, chip_status=68),
    (1, 1): _Layout(96, 4, chip_status=68),
    (1, 2): _Layout(104, 4, chip_status=68),
    (1, 3): _Layout(120, 4, chip_status=68, mask=112),
    (2, 0): _Layout(120, 16, chip_status=112),
    (2, 1): _Layout(120, 4, chip_status=108),
    (2, 2): _Layout(128, 4, chip_status=108, mask=120),
    (2, 3): _Layout(152, 4, chip_status=108, mask=120),
    (2, 4): _Layout(168, 4, chip_status=108, mask=120),
    (3, 0): _Layout(264, 4, counters=228),
}
_HOTSPOT_BIT = 1 << 36
_MASK_BITS = {
    "power": 0xFF,
    "current": 0xFF << 16,
    "thermal": (0xFFFF << 32) & ~_HOTSPOT_BIT,
    "hotspot": _HOTSPOT_BIT,
    "hardware": 0b11 << 56,
}
_COUNTERS = ("thermal", "power", "power", "power", None, "thermal", "thermal")
"""What each counter counts: PROCHOT, three power limits, then the heat of the CPU's cores, the GPU and the rest."""


class Metrics(Struct, frozen=True):
    temp_c: int | None = None
    flags: frozenset[str] | None = None
    """The keys of `_MASK_BITS` that are set. None where the table does not say."""
    counters: tuple[int, ...] = ()
    """In place of flags: how long each limit has held since the machine started."""

    def flags_since(self, before: "Metrics") -> frozenset[str] | None:
        if not (self.counters and before.counters):
            return self.flags
        counts = zip(_COUNTERS, before.counters, self.counters, strict=True)
        return frozenset(flag for flag, earlier, later in counts if flag and later > earlier)


def is_of_an_apu(table: bytes) -> bool | None:
    """The table's format is 1 on a discrete GPU, and above that on an APU. None without a table."""
    return table[2] > 1 if len(table) > 2 else None


def parse_metrics(table: bytes) -> Metrics:
    """A table of an unknown version, or of the wrong size for its version, gives nothing."""
    layout = _LAYOUTS.get((table[2], table[3])) if len(table) >= 4 else None
    if layout is None or _field(table, 0, 2) != layout.size or len(table) < layout.size:
        return Metrics()
    temp_c = degrees(_field(table, layout.temperature, 2), 100 if is_of_an_apu(table) else 1)
    if layout.counters is not None:
        fields = [_field(table, layout.counters + 4 * place, 4) for place in range(len(_COUNTERS))]
        counters = tuple(field for field in fields if field is not None)
        return Metrics(temp_c, counters=counters if len(counters) == len(_COUNTERS) else ())
    mask = _field(table, layout.mask, 8)
    if mask is not None:
        return Metrics(temp_c, frozenset(flag for flag, bits in _MASK_BITS.items() if mask & bits))
    return Metrics(temp_c, frozenset() if _field(table, layout.chip_status, 4) == 0 else None)


def _field(table: bytes, offset: int | None, size: int) -> int | None:
    """The driver fills a field that the chip lacks with ones."""
    if offset is None:
        return None
    content = table[offset : offset + size]
    return None if content == b"\xff" * size else int.from_bytes(content, "little")
