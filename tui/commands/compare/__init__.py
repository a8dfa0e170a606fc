"""`llmduel compare`."""

from backends.analysis.experiment import Experiment
from backends.commands.compare import AGES, matches
from backends.config.loading import Config
from backends.history import library
from backends.history.damage import refusing_damage
from backends.model.errors import ExitStatus, UsageError
from tui.cli.results import check_json_file, result_console, write_json
from tui.commands.compare.report import change_json, change_table
from tui.reports.privacy import redacted


def compare(config: Config) -> ExitStatus:
    check_json_file(config)
    paths = [library.find_recording(name) for name in config.operands]
    if paths[0].samefile(paths[1]):
        raise UsageError("OLD and NEW are the same recording.", "Give two names from `llmduel history`.")
    recordings: dict[str, tuple[str, Experiment]] = {}
    texts: list[object] = []
    for age, path in zip(AGES, paths, strict=True):
        _, experiment = library.load(path)
        experiment.private = config.no_text
        with refusing_damage(path):
            recordings[age] = (path.stem, redacted(experiment, texts))
    old, new = (experiment for _, experiment in recordings.values())
    with refusing_damage(*paths):
        found = matches(old, new, config.tolerance)
        result_console(config).print(change_table(recordings, found))
        result = change_json(recordings, found)
    return write_json(config, result)
