"""Core Foundation, in whose objects Apple's interfaces give their answers. This runs in the child process.

An object is an address, or None. Its type is checked before it is read, as a wrong one would end the process.
"""

import contextlib
import ctypes
from collections.abc import Iterable, Iterator
from ctypes import byref, c_bool, c_char_p, c_int64, c_uint32, c_uint64, c_void_p

from backends.sensors.native_process import Load, Refused

Object = int | None
_UTF8 = 0x08000100
_AS_INT64 = 4
_LONGEST_TEXT = 256


class Foundation:
    def __init__(self, load: Load) -> None:
        self._library = load("CoreFoundation")
        bind = self._library.function
        self._release = bind("CFRelease", None, c_void_p)
        self._type_of = bind("CFGetTypeID", c_uint64, c_void_p)
        self._types = {
            kind: bind(f"CF{kind}GetTypeID", c_uint64)() for kind in ("String", "Number", "Data", "Array", "Dictionary")
        }
        self._new_string = bind("CFStringCreateWithCString", c_void_p, c_void_p, c_char_p, c_uint32)
        self._get_string = bind("CFStringGetCString", c_bool, c_void_p, c_char_p, c_int64, c_uint32)
        self._get_number = bind("CFNumberGetValue", c_bool, c_void_p, c_int64, c_void_p)
        self._data_length = bind("CFDataGetLength", c_int64, c_void_p)
        self._data_bytes = bind("CFDataGetBytePtr", c_void_p, c_void_p)
        self._count = bind("CFArrayGetCount", c_int64, c_void_p)
        self._item = bind("CFArrayGetValueAtIndex", c_void_p, c_void_p, c_int64)
        self._new_array = bind("CFArrayCreateMutable", c_void_p, c_void_p, c_int64, c_void_p)
        self._append = bind("CFArrayAppendValue", None, c_void_p, c_void_p)
        self._get = bind("CFDictionaryGetValue", c_void_p, c_void_p, c_void_p)
        self._set = bind("CFDictionarySetValue", None, c_void_p, c_void_p, c_void_p)
        self._copy = bind("CFDictionaryCreateMutableCopy", c_void_p, c_void_p, c_int64, c_void_p)
        self._strings: dict[str, int] = {}

    def string(self, text: str) -> int:
        """Made once for each text, and kept."""
        if text not in self._strings:
            self._strings[text] = self._new_string(None, text.encode(), _UTF8)
        return self._strings[text]

    def release(self, owned: Object) -> None:
        if owned:
            self._release(owned)

    @contextlib.contextmanager
    def releasing(self, owned: Object) -> Iterator[Object]:
        try:
            yield owned
        finally:
            self.release(owned)

    def text(self, value: Object) -> str:
        buffer = ctypes.create_string_buffer(_LONGEST_TEXT)
        if self._is(value, "String") and self._get_string(value, buffer, len(buffer), _UTF8):
            return buffer.value.decode(errors="replace").strip()
        return ""

    def number(self, value: Object) -> int | None:
        number = c_int64()
        return number.value if self._is(value, "Number") and self._get_number(value, _AS_INT64, byref(number)) else None

    def data(self, value: Object) -> bytes:
        length = self._data_length(value) if self._is(value, "Data") else 0
        return ctypes.string_at(self._data_bytes(value), length) if length else b""

    def items(self, array: Object) -> list[int]:
        count = self._count(array) if self._is(array, "Array") else 0
        return [self._item(array, place) for place in range(count)]

    def get(self, dictionary: Object, key: str) -> Object:
        return self._get(dictionary, self.string(key)) if self._is(dictionary, "Dictionary") else None

    def copy_with(self, dictionary: Object, key: str, items: Iterable[int]) -> int:
        """A new dictionary, in which `key` holds an array of these items."""
        copy: Object = self._copy(None, 0, dictionary)
        if not copy:
            raise Refused("CFDictionaryCreateMutableCopy failed")
        with self.releasing(self._new_array(None, 0, self._library.address_of("kCFTypeArrayCallBacks"))) as array:
            for item in items:
                self._append(array, item)
            self._set(copy, self.string(key), array)
        return copy

    def _is(self, value: Object, kind: str) -> bool:
        return bool(value and self._type_of(value) == self._types[kind])
