"""Windows' list of GPUs and their sensors, from D3DKMT and DXCore. This runs in the child process.

Every type has a fixed width, as `long` and `wchar_t` differ between Windows and the systems that test this.
"""

import ctypes
import struct
import uuid
from collections.abc import Callable
from ctypes import POINTER, byref, c_bool, c_char_p, c_int32, c_size_t, c_uint32, c_void_p
from enum import Enum
from typing import Any

from backends.sensors.native_process import Load, check
from backends.sensors.windows_readings import Adapter, AdapterSensors

_NO_BUS = 0xFFFFFFFF
_ENGINE_3D = 1
_MOST_NODES = 64
_FACTORY_ID = uuid.UUID("78ee5945-c36e-4b13-a669-005dd11c0f06").bytes_le
_ADAPTER_ID = uuid.UUID("f0db4c7f-fe5a-42a2-bd62-f2a6cf6fc83e").bytes_le
_GET_ADAPTER_BY_LUID, _GET_PROPERTY = 4, 6
"""The places of these methods in the tables of DXCore's factory and adapter."""
_IS_INTEGRATED = 12


class _Fact(Enum):
    """The number of each query, and the layout of its answer. Windows refuses a buffer of any other size."""

    SIZES = 3, "<QQQ"  # Dedicated video memory, dedicated system memory, shared system memory.
    ADDRESS = 6, "<II4x"  # Bus, device.
    NAME = 8, "<520s1560x"
    FLAGS = 15, "<I"
    DRIVER_VERSION = 18, "<Q"
    ENGINE_KIND = 25, "<4xI70x"
    VENDOR = 31, "<4xI20x"
    CLOCKS = 61, "<8xQQ32x"  # Present, highest.
    TEMPERATURE = 62, "<56xI4x"


class _Luid(ctypes.Structure):
    _fields_ = (("low", c_uint32), ("high", c_uint32))

    def __str__(self) -> str:
        return f"0x{self.high:08x}_0x{self.low:08x}"


class _Entry(ctypes.Structure):
    _fields_ = (("handle", c_uint32), ("luid", _Luid), ("sources", c_uint32), ("precise_regions", c_int32))


class _Listing(ctypes.Structure):
    _fields_ = (("count", c_uint32), ("entries", POINTER(_Entry)))


class _Query(ctypes.Structure):
    _fields_ = (("handle", c_uint32), ("kind", c_uint32), ("data", c_void_p), ("size", c_uint32))


class _Kernel:
    """The graphics kernel, with a handle for each adapter. The handles close with the process."""

    def __init__(self, load: Load) -> None:
        gdi = load("gdi32")
        enumerate_adapters = gdi.function("D3DKMTEnumAdapters2", c_int32, POINTER(_Listing))
        self._query = gdi.function("D3DKMTQueryAdapterInfo", c_int32, POINTER(_Query))
        listing = _Listing()
        check("D3DKMTEnumAdapters2", enumerate_adapters(byref(listing)))
        entries = (_Entry * listing.count)()
        listing.entries = entries
        check("D3DKMTEnumAdapters2", enumerate_adapters(byref(listing)))
        self.entries: list[_Entry] = entries[: listing.count]

    def ask(self, entry: _Entry, fact: _Fact, node: int = 0) -> tuple[Any, ...] | None:
        number, layout = fact.value
        data = ctypes.create_string_buffer(struct.calcsize(layout))
        struct.pack_into("<I", data, 0, node)
        if self._query(byref(_Query(entry.handle, number, ctypes.addressof(data), len(data)))):
            return None
        return struct.unpack(layout, data.raw)

    def ask_one(self, entry: _Entry, fact: _Fact, node: int = 0) -> Any:
        answer = self.ask(entry, fact, node)
        return answer[0] if answer else None


class Adapters:
    def __init__(self, load: Load) -> None:
        self._kernel = _Kernel(load)

    def read(self, pids: list[int]) -> list[Adapter]:
        return [self._describe(entry) for entry in self._kernel.entries]

    def _describe(self, entry: _Entry) -> Adapter:
        kernel = self._kernel
        name = (kernel.ask_one(entry, _Fact.NAME) or b"").decode("utf-16-le", "replace").partition("\0")[0]
        address, sizes = kernel.ask(entry, _Fact.ADDRESS), kernel.ask(entry, _Fact.SIZES)
        return Adapter(
            str(entry.luid),
            name.strip(),
            flags=kernel.ask_one(entry, _Fact.FLAGS),
            vendor=kernel.ask_one(entry, _Fact.VENDOR),
            pci_address=(address[0], address[1]) if address and address[0] != _NO_BUS else None,
            dedicated_bytes=sizes[0] + sizes[1] if sizes else None,
            shared_bytes=sizes[2] if sizes else None,
            driver_version=kernel.ask_one(entry, _Fact.DRIVER_VERSION),
        )


class Sensors:
    def __init__(self, load: Load) -> None:
        self._kernel = _Kernel(load)
        self._nodes = [self._graphics_node(entry) for entry in self._kernel.entries]

    def read(self, pids: list[int]) -> dict[str, AdapterSensors]:
        sensors = {}
        for entry, node in zip(self._kernel.entries, self._nodes, strict=True):
            clocks = None if node is None else self._kernel.ask(entry, _Fact.CLOCKS, node)
            sensors[str(entry.luid)] = AdapterSensors(self._kernel.ask_one(entry, _Fact.TEMPERATURE), *clocks or ())
        return sensors

    def _graphics_node(self, entry: _Entry) -> int | None:
        """The engine whose clock is the GPU's. Those for video and for copying have their own."""
        for node in range(_MOST_NODES):
            if self._kernel.ask_one(entry, _Fact.ENGINE_KIND, node) == _ENGINE_3D:
                return node
        return None


class Integrated:
    """Whether each adapter is part of the processor, which only DXCore says for a machine with one GPU."""

    def __init__(self, load: Load) -> None:
        create = load("dxcore").function("DXCoreCreateAdapterFactory", c_int32, c_char_p, POINTER(c_void_p))
        self._factory = c_void_p()
        check("DXCoreCreateAdapterFactory", create(_FACTORY_ID, byref(self._factory)))
        self._kernel = _Kernel(load)

    def read(self, pids: list[int]) -> dict[str, bool]:
        find = _method(self._factory, _GET_ADAPTER_BY_LUID, POINTER(_Luid), c_char_p, POINTER(c_void_p))
        answers = {}
        for entry in self._kernel.entries:
            adapter, integrated = c_void_p(), c_bool()
            if find(self._factory, byref(entry.luid), _ADAPTER_ID, byref(adapter)):
                continue
            get_property = _method(adapter, _GET_PROPERTY, c_uint32, c_size_t, c_void_p)
            if not get_property(adapter, _IS_INTEGRATED, ctypes.sizeof(integrated), byref(integrated)):
                answers[str(entry.luid)] = integrated.value
        return answers


def _method(instance: c_void_p, place: int, *arguments: Any) -> Callable[..., int]:
    """A COM object begins with a pointer to the table of its methods."""
    table = ctypes.cast(instance, POINTER(POINTER(c_void_p)))[0]
    return ctypes.CFUNCTYPE(c_int32, c_void_p, *arguments)(table[place])
