"""Asks nvidia-smi for every gauge, over and over. It only reads, and shares no code with llmduel's sensors."""

import subprocess
import threading
import time

_MIB = 2**20
_NUMBERS = {
    "temp_c": ("temperature.gpu", 1),
    "clock_mhz": ("clocks.sm", 1),
    "max_clock_mhz": ("clocks.max.sm", 1),
    "used_bytes": ("memory.used", _MIB),
    "total_bytes": ("memory.total", _MIB),
    "busy_percent": ("utilization.gpu", 1),
    "power_w": ("power.draw", 1),
    "power_limit_w": ("enforced.power.limit", 1),
}
"""For each field of llmduel's reading: nvidia-smi's field, and the size of its unit."""
_REASONS = {
    "gpu_idle": "idle",
    "sw_power_cap": "power",
    "hw_power_brake_slowdown": "power",
    "hw_slowdown": "hardware",
    "hw_thermal_slowdown": "thermal",
    "sw_thermal_slowdown": "thermal",
}
_PAUSE_S = 0.1
_TIMEOUT_S = 20


def _query(kind, fields):
    command = ["nvidia-smi", f"--query-{kind}={','.join(fields)}", "--format=csv,noheader,nounits"]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=_TIMEOUT_S).stdout
    rows = ([cell.strip() for cell in line.split(",")] for line in output.splitlines())
    return [dict(zip(fields, row, strict=True)) for row in rows if len(row) == len(fields)]


def _number(text, unit=1):
    """None for [N/A] and [Not Supported]."""
    try:
        return float(text) * unit
    except ValueError:
        return None


class NvidiaSmi:
    """A context manager that fills `samples` while it is open. Raises OSError or SubprocessError if it cannot ask."""

    def __init__(self):
        self.samples = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._reasons_prefix = "clocks_event_reasons"
        try:
            self.sample()
        except subprocess.CalledProcessError:
            # Older drivers know only this name.
            self._reasons_prefix = "clocks_throttle_reasons"
            self.sample()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def sample(self):
        """Its time is on the clock of llmduel's events. It holds no UUID, so that it can be shared."""
        reasons = {f"{self._reasons_prefix}.{name}": limit for name, limit in _REASONS.items()}
        began_t = time.perf_counter()
        rows = _query("gpu", ["index", "uuid", "name", *(field for field, _ in _NUMBERS.values()), *reasons])
        t = (began_t + time.perf_counter()) / 2
        users = _query("compute-apps", ["gpu_uuid", "pid", "used_memory"])
        gpus = {}
        for row in rows:
            gpu = {key: _number(row[field], unit) for key, (field, unit) in _NUMBERS.items()}
            gpu["name"] = row["name"]
            gpu["limits"] = None
            if any(row[field] in ("Active", "Not Active") for field in reasons):
                gpu["limits"] = sorted({limit for field, limit in reasons.items() if row[field] == "Active"})
            own = [user for user in users if user["gpu_uuid"] == row["uuid"] and user["pid"].isdigit()]
            gpu["processes"] = {int(user["pid"]): _number(user["used_memory"], _MIB) for user in own}
            gpus[int(row["index"])] = gpu
        return {"t": t, "gpus": gpus}

    def _follow(self):
        while not self._stop.wait(_PAUSE_S):
            try:
                self.samples.append(self.sample())
            except subprocess.SubprocessError as error:
                print(f"One call of nvidia-smi failed: {error}", flush=True)
