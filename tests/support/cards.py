"""Made-up /sys and /proc files of AMD and Intel GPUs."""

import struct

GIB = 2**30
HWMON = "device/hwmon/hwmon3"
XE_CLOCKS = "device/tile0/gt0/freq0"
RADEON = {
    "device/revision": "0xc1",
    "device/mem_info_vram_used": 5 * GIB,
    "device/mem_info_vram_total": 16 * GIB,
    "device/gpu_busy_percent": 93,
    "device/pp_dpm_sclk": "0: 500Mhz\n1: 2100Mhz *\n2: 2450Mhz",
    f"{HWMON}/temp1_input": 66000,
    f"{HWMON}/temp2_input": 84000,
    f"{HWMON}/temp2_crit": 110000,
    f"{HWMON}/temp3_input": 70000,
    f"{HWMON}/freq1_input": 2_100_000_000,
}
ARC_I915 = {
    "gt_act_freq_mhz": 2000,
    "gt_cur_freq_mhz": 2400,
    "gt_RP0_freq_mhz": 2400,
    "gt/gt0/throttle_reason_pl1": 0,
    "gt/gt0/throttle_reason_thermal": 0,
    f"{HWMON}/temp1_input": 61000,
    f"{HWMON}/power1_max": 190_000_000,
    f"{HWMON}/energy1_input": 7_000_000_000,
}
ARC_XE = {
    f"{XE_CLOCKS}/act_freq": 2700,
    f"{XE_CLOCKS}/cur_freq": 2800,
    f"{XE_CLOCKS}/rp0_freq": 2800,
    f"{XE_CLOCKS}/throttle/reason_pl2": 0,
    f"{XE_CLOCKS}/throttle/reason_prochot": 0,
    "device/tile0/gt1/freq0/act_freq": 1200,
    f"{HWMON}/temp2_label": "pkg",
    f"{HWMON}/temp2_input": 63000,
    f"{HWMON}/temp2_max": 60000,
    f"{HWMON}/temp3_label": "vram",
    f"{HWMON}/temp3_input": 68000,
    f"{HWMON}/power1_crit": 380_000_000,
    f"{HWMON}/energy1_input": 0,
    f"{HWMON}/energy2_input": 9_000_000_000,
}
_KINDS = {"amdgpu": ("1002:73BF", RADEON), "i915": ("8086:56A0", ARC_I915), "xe": ("8086:E20B", ARC_XE)}
_TABLE_SIZES = {(1, 3): 120, (2, 1): 120, (2, 2): 128, (3, 0): 264}


def write_card(files, driver, changes=(), number=0, pci_id=None, slot=None):
    """`files` is the fixture. A change of None leaves that file out."""
    usual_id, contents = _KINDS[driver]
    uevent = f"DRIVER={driver}\nPCI_ID={pci_id or usual_id}\nPCI_SLOT_NAME={slot or f'0000:0{number + 3}:00.0'}"
    contents = contents | {"device/uevent": uevent, f"device/drm/renderD{128 + number}/dev": ""} | dict(changes)
    files(f"sys/class/drm/card{number}", {name: value for name, value in contents.items() if value is not None})
    files(f"sys/class/drm/card{number}-DP-1", {"device/uevent": uevent})


def open_card(files, pid, sizes, descriptor=5, number=0, client=1):
    """`sizes` are lines of `fdinfo`, without their `drm-`."""
    lines = [f"drm-{key}:\t{value}" for key, value in ({"client-id": client} | sizes).items()]
    folder = files(f"proc/{pid}", {f"fdinfo/{descriptor}": "\n".join(["pos:\t0", *lines]), "fd/0": ""})
    if not (folder / f"fd/{descriptor}").is_symlink():
        (folder / f"fd/{descriptor}").symlink_to(f"/dev/dri/renderD{128 + number}")


def metrics_table(version, mask=None, chip_status=None, counters=None):
    """A `gpu_metrics` table in which every other field is absent."""
    size = _TABLE_SIZES.get(version, 120)
    table = bytearray(struct.pack("<HBB", size, *version).ljust(size, b"\xff"))
    if mask is not None:
        struct.pack_into("<Q", table, size - 8, mask)
    if chip_status is not None:
        struct.pack_into("<I", table, 68 if version[0] == 1 else 108, chip_status)
    if counters:
        struct.pack_into("<7I", table, 228, *counters)
    return bytes(table)
