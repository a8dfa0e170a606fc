"""A GPU's name, from the lists of ids that Linux distributions install. The kernel itself gives none."""

import re
from pathlib import Path

from backends.system.procfs import read_whole

AMD, INTEL = "1002", "8086"
_MAKERS = {AMD: "AMD", INTEL: "Intel"}
_AMD_LISTS = ("opt/amdgpu/share/libdrm/amdgpu.ids", "usr/share/libdrm/amdgpu.ids")
_PCI_LISTS = ("usr/share/hwdata/pci.ids", "usr/share/misc/pci.ids", "usr/share/pci.ids")


def gpu_name(root: Path, vendor: str, device: str, revision: str) -> str:
    """The ids are hexadecimal, in small letters. A GPU that no list has is named by them."""
    if vendor == AMD and (product := _amd_product(root, device, revision)):
        return product
    if family := _family(root, vendor, device):
        return f"{_MAKERS[vendor]} {family}"
    return f"{_MAKERS[vendor]} GPU {device}".rstrip()


def _amd_product(root: Path, device: str, revision: str) -> str | None:
    """Several products share a device id, and only the revision tells them apart."""
    for path in _AMD_LISTS:
        row = re.search(rf"^{device},\s*{revision},\s*(.+)", read_whole(root / path), re.MULTILINE | re.IGNORECASE)
        if row:
            return row[1].strip()
    return None


def _family(root: Path, vendor: str, device: str) -> str | None:
    """Of an entry such as `DG2 [Arc A380]`, the part in brackets is what the product is sold as."""
    for path in _PCI_LISTS:
        _, _, rest = read_whole(root / path).partition(f"\n{vendor}  ")
        devices = re.split(r"\n[0-9a-f]{4}  ", rest, maxsplit=1)[0]
        if entry := re.search(rf"\n\t{device}  (.+)", devices):
            sold_as = re.search(r"\[(.+)\]", entry[1])
            return (sold_as or entry)[1].removeprefix("AMD ").removeprefix("Intel ")
    return None
