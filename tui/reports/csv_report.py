"""One row for each run, with the figures of the JSON, for a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.run import Run
from backends.analysis.setups.labels import labels
from backends.analysis.speed.figures import FIGURES
from tui.reports.json_object import plain
from tui.reports.json_run import run_json
from tui.reports.replies import clipped

_FROM_BACKEND = ("engine", "version", "model")
_FROM_PROMPT = ("state", "sent", "read", "cached", "exact")
_COLUMNS = (
    *("sweep_key", "sweep_value", "side", *_FROM_BACKEND, "round", "warmup", "turn", "status"),
    *("ttft_ms", "decode_tps", "prefill_tps", "total_ms", "output_tokens", "output_tokens_exact", "stop_reason"),
    *(f"prompt_{name}" for name in _FROM_PROMPT),
    *("model_loaded", "server_load_ms", "server_prefill_ms", "server_decode_ms", "overhead_ms", "stalls"),
    *("longest_gap_ms", "peak_rss_bytes", "peak_vram_bytes", "gpu_temp_max_c", "gpu_clock_min_mhz", "cpu_temp_max_c"),
    *("error", "reasoning", "text", "tool_calls", "label"),
    *("gpu_power_w", "gpu_power_includes_cpu", "gpu_utilisation_percent", "energy_per_token_j", "energy_missing"),
    *("draft_tokens", "accepted_draft_tokens", "draft_acceptance"),
    *("request_date", "request_route", "flags", "purpose", "expect_passed"),
)
"""These keep their places. A figure that is not among them gets a column at the end."""
_CELL_CHARS = 16_000
"""Excel's cell holds 32,767 UTF-16 units, and a character may take two."""
# Where the list separator is a semicolon, Excel begins a cell after each one, even inside quotes.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-=+@＝＋－＠])")


def csv_report(experiment: Experiment) -> bytes:
    return _sheet(_columns(), _rows(experiment))


def csv_of_several(named: Mapping[str, Experiment]) -> bytes:
    """One table, with each run's recording in a last column."""
    rows = (row | {"recording": name} for name, experiment in named.items() for row in _rows(experiment))
    return _sheet([*_columns(), "recording"], rows)


def _columns() -> list[str]:
    return [*_COLUMNS, *(figure.key for figure in FIGURES if figure.key not in _COLUMNS)]


def _rows(experiment: Experiment) -> Iterator[dict[str, Any]]:
    for part in (*experiment.earlier_turns, *experiment.parts):
        names = labels(part)
        for run in part.runs:
            yield _values(run, part, names[run.side])


def _sheet(columns: list[str], rows: Iterable[dict[str, Any]]) -> bytes:
    sheet = io.StringIO()
    writer = csv.writer(sheet)
    writer.writerow(columns)
    writer.writerows([_cell(row[name]) for name in columns] for row in rows)
    # Without the byte-order mark, Excel does not read UTF-8.
    return sheet.getvalue().encode("utf-8-sig")


def _values(run: Run, part: Duel, label: str) -> dict[str, Any]:
    """A run's JSON, flattened, with what its part knows of it."""
    known: dict[str, Any] = plain(run_json(run, part))
    known["label"] = label
    known |= {f"{group}_{name}": value for group in ("prompt", "server") for name, value in known[group].items()}
    known |= {name: getattr(run.backend or part.backends.get(run.side), name, None) for name in _FROM_BACKEND}
    known |= {"sweep_key": part.step.setting, "sweep_value": part.step.value_text(run.side)}
    known |= {f"request_{name}": getattr(run.request, name, None) for name in ("date", "route")}
    known["flags"] = " ".join(run.flags or ())
    known["tool_calls"] = json.dumps(known["tool_calls"], ensure_ascii=False) if known["tool_calls"] else None
    return known


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float):
        return str(value).lower()
    return _FORMULA.sub(r"\1'", clipped(str(value), _CELL_CHARS).replace("\n", "↵").replace("\t", "    "))
