import logging
import stat
from argparse import Namespace
from pathlib import Path

import pytest

from backends.config import log
from backends.config.loading import load_config
from backends.config.sides import target_of
from backends.system.files import data_folder, log_file
from tests.support.driving import llmduel
from tui.app import PickerApp
from tui.cli import main
from tui.wording import escape_controls

LOGGER = logging.getLogger("backends.anything")


@pytest.fixture(autouse=True)
def no_handlers_left():
    yield
    for package in ("backends", "tui"):
        for handler in list(logging.getLogger(package).handlers):
            logging.getLogger(package).removeHandler(handler)
            handler.close()


def start(**flags):
    log.start_log(config := load_config(Namespace(sides=[], **flags), True), escape_controls)
    return config


def test_no_key_reaches_the_file_or_the_terminal(monkeypatch, capsys):
    monkeypatch.setenv("MY_KEY", "from-a-variable")
    Path("llmduel.toml").write_text(
        '[backends.x]\nurl = "127.0.0.1:1"\napi_key_env = "MY_KEY"\n'
        '[backends.y]\ncommand = ["serve", "{port}", "--api-key", "in-a-command"]'
    )
    config = start(verbose="true", api_key=["b:typed/flag"])
    for name in "xy":
        target_of(config, "a", name, lambda _: None)
    LOGGER.error("%s typed%%2Fflag \x1b[31m", "in-a-command", exc_info=ValueError("from-a-variable"))
    logging.getLogger("httpx").info("a library's line")
    for text in (log_file().read_text(), capsys.readouterr().err):
        assert text.count("[key]") == 3
        assert not any(word in text for word in ("typed", "from-a", "in-a", "library", "\x1b"))


def test_the_file_is_the_owners_and_stays_small(monkeypatch, capsys):
    monkeypatch.setattr(log, "MAX_BYTES", 1000)
    start()
    for number in range(100):
        LOGGER.warning("line %d", number)
    files = [path.stat() for path in data_folder().iterdir()]
    assert [(stat.S_IMODE(file.st_mode), file.st_size <= 1000) for file in files] == [(0o600, True)] * 2
    assert ("line 99" in log_file().read_text(), capsys.readouterr().err) == (True, "")


def test_nothing_is_printed_over_a_screen(capsys):
    start(verbose="true")
    PickerApp([])
    LOGGER.warning("later")
    assert ("later" in log_file().read_text(), "later" in capsys.readouterr().err) == (True, False)


def test_a_log_that_cannot_be_written_is_no_fault():
    log_file().mkdir(parents=True)
    done = llmduel("cache")
    assert (done.returncode, done.stderr) == (0, "")


def test_doctor_names_the_log_and_verbose_prints_it(serve):
    done = llmduel("doctor", serve(), "--verbose", "--api-key", "sesame-1")
    assert (str(log_file()) in done.stdout, done.stderr) == (True, log_file().read_text())
    assert done.stderr
    assert "sesame" not in done.stderr


def test_a_bug_is_logged_and_its_message_names_the_log(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["llmduel", "cache"])
    monkeypatch.setattr("tui.cli.cache.cache_contents", lambda: 1 / 0)
    assert main._run() == 3
    assert (str(log_file()) in capsys.readouterr().err, "Traceback" in log_file().read_text()) == (True, True)
