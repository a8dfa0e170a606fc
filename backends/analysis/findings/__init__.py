"""What spoils a comparison, or is worth knowing about one."""

from backends.analysis.findings import heat, prompt, setup
from backends.analysis.findings.finding import Finding, Rule
from backends.analysis.state import Duel
from backends.events import Side

# By code, in the order of how much each matters.
RULES: dict[str, Rule] = {
    "truncated": prompt.truncated,
    "rejected_too_long": prompt.rejected_too_long,
    "context_shift": prompt.context_shift,
    "stopped_at_window": prompt.stopped_at_window,
    "thermal_throttle": heat.thermal_throttle,
    "contention": setup.contention,
    "cached_prefill": prompt.cached_prefill,
    "model_loaded": setup.model_loaded,
    "settings_differ": setup.settings_differ,
    "power_cap": heat.power_cap,
    "outputs_differ": setup.outputs_differ,
}


def findings(duel: Duel) -> list[Finding]:
    """Each once for each side, warnings first."""
    found: dict[tuple[str, Side | None], Finding] = {}
    for rule in RULES.values():
        for finding in rule(duel):
            found.setdefault((finding.code, finding.side), finding)
    return sorted(found.values(), key=lambda finding: finding.severity != "warning")
