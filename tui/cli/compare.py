"""`llmduel compare`."""

from backends.analysis.change import AGES, matches
from backends.analysis.state import Duel
from backends.config.loading import Config
from backends.model.errors import ExitStatus, UsageError
from backends.recordings import library
from tui.cli.results import check_json_file, result_console, write_json
from tui.reports.change import change_json, change_table
from tui.reports.privacy import redacted


def compare(config: Config) -> ExitStatus:
    check_json_file(config)
    paths = [library.find_recording(name) for name in config.operands]
    if paths[0].samefile(paths[1]):
        raise UsageError("OLD and NEW are the same recording.", "Give two names from `llmduel history`.")
    recordings: dict[str, tuple[str, Duel]] = {}
    texts: list[object] = []
    for age, path in zip(AGES, paths, strict=True):
        _, duel = library.load(path)
        duel.private = config.no_text
        recordings[age] = (path.stem, redacted(duel, texts))
    old, new = (duel for _, duel in recordings.values())
    found = matches(old, new, config.tolerance)
    result_console(config).print(change_table(recordings, found))
    return write_json(config, change_json(recordings, found))
