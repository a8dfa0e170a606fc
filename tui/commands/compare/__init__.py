"""`llmduel compare`."""

from pathlib import Path

from backends.analysis.experiment import Experiment
from backends.commands.compare import AGES, matches
from backends.config.loading import Config
from backends.history import library
from backends.history.damage import refusing_damage
from backends.model.errors import ExitStatus, UsageError
from tui.cli.results import check_json_file, result_console, write_json
from tui.commands.compare.choice import latest_pair, pair_with
from tui.commands.compare.report import change_json, change_table
from tui.reports.privacy import redacted

_CHOICES = {
    0: "These are the last two recordings that can be compared:",
    1: "The other recording is the latest that can be compared with the one you named:",
}
"""By the number of names that were given."""
_FIRST_TURN = "Of a conversation, only the first turn is compared."


def compare(config: Config) -> ExitStatus:
    check_json_file(config)
    paths = _old_and_new(config)
    if paths[0].samefile(paths[1]):
        raise UsageError("OLD and NEW are the same recording.", "Give two names from `llmduel history`.")
    recordings: dict[str, tuple[str, Experiment]] = {}
    texts: list[object] = []
    has_turns = False
    for age, path in zip(AGES, paths, strict=True):
        _, experiment = library.load(path)
        experiment.private = config.no_text
        has_turns = has_turns or bool(experiment.earlier_turns)
        with refusing_damage(path):
            recordings[age] = (path.stem, redacted(experiment.first_turn(), texts))
    old, new = (experiment for _, experiment in recordings.values())
    with refusing_damage(*paths):
        found = matches(old, new, config.tolerance)
        choice = " ".join(filter(None, (_FIRST_TURN * has_turns, _CHOICES.get(len(config.operands)))))
        result_console(config).print(change_table(recordings, found, choice))
        result = change_json(recordings, found)
    return write_json(config, result)


def _old_and_new(config: Config) -> tuple[Path, Path]:
    named = [library.find_recording(name) for name in config.operands]
    if len(named) == 2:
        return named[0], named[1]
    return pair_with(named[0]) if named else latest_pair()
