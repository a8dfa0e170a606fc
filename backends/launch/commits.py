"""The commits of a git repository, each checked out and built in a folder of llmduel's own.

A build stays where it was made: a program that was copied out could load another commit's libraries.
"""

import asyncio
import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import AsyncFileLock

from backends.engines.api_keys import without_keys
from backends.launch.cache import own_entries
from backends.launch.downloads import cache_error, file_lock, no_room_in, writing_to_cache
from backends.launch.supervisor import SHELL_FLAG, end_processes
from backends.model.errors import CACHE_UNWRITABLE, BackendError, Failure, UsageError
from backends.system.files import cache_folder
from backends.system.ipc import python_command
from backends.system.processes import AWAY_FROM_CTRL_C

_URL = re.compile(r"[\w+]+://|\w[\w.-]*@[\w.-]+:")
_USER_IN_URL = re.compile(r"(?<=://)[^\s/]*@")
_LOG_LINES, _LINE_CHARS = 6, 240
_NEARLY_FULL_BYTES = 16 * 2**20
_ERROR = re.compile(r"\berror\b|not found", re.IGNORECASE)
_NAMING_A_REPOSITORY = re.compile(r"GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|NAMESPACE|PREFIX)")
"""Git sets them for a hook or an alias. They would turn every command here on the user's checkout."""


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _NAMING_A_REPOSITORY.fullmatch(name)}


def _git(folder: Path, *words: str | Path) -> str:
    command = ["git", "-C", str(folder), *map(str, words)]
    pipe = subprocess.PIPE
    try:
        # It keeps llmduel's terminal, where it may ask for a password.
        git = subprocess.Popen(
            command, env=_environment(), stdout=pipe, stderr=pipe, encoding="utf-8", errors="replace"
        )
    except FileNotFoundError:
        raise UsageError("--git needs the git command.", "Install git.") from None
    with git:
        try:
            output, errors = git.communicate()
        except KeyboardInterrupt:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(git.pid)
                end_processes([process, *process.children(recursive=True)])
            raise
    if no_room := git.returncode and no_room_in(errors):
        raise cache_error(no_room)
    if git.returncode:
        cause = (errors.strip().splitlines() or [f"exit status {git.returncode}"])[0]
        advice = f"Check the repository, and that {cache_folder()} has room."
        if "promisor" in errors or "lazy fetching" in errors:
            advice = "A partial clone (--filter) lacks the files of old commits. Give --git the repository's URL."
        raise BackendError(f"git {words[0]} failed", advice, _USER_IN_URL.sub("", cause).strip())
    return output


def _short_hash(*texts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(texts))).hexdigest()[:8]


def is_url(repository: str) -> bool:
    return bool(_URL.match(repository))


class Repository:
    """The user's own is only read."""

    def __init__(self, given: str, command: str, program: str) -> None:
        self.command, self.program = command, os.path.normpath(program)
        if os.path.isabs(self.program) or ".." in Path(self.program).parts or self.program.startswith("~"):
            raise UsageError(
                f"--program {program} lies outside the commit's own folder, so every commit would run the same file.",
                "Give its path from the top of the repository, such as build/bin/llama-server.",
            )
        self._given, self._source = _USER_IN_URL.sub("", given), given if is_url(given) else _git_folder(given)
        self._copy = cache_folder() / "commits" / f"{_short_hash(self._source)}.git"
        self.folder = self._copy.with_name(f"{self._copy.stem}-{_short_hash(command, self.program)}")
        """Holds the builds that this command makes."""

    def commits(self, good: str, bad: str) -> list["Commit"]:
        """From one to the other, along first parents: a branch that was merged counts as one commit."""
        with file_lock(self._copy):
            self._make_private_folders()
            _git(self._copy.parent, "init", "--quiet", "--bare", self._copy)
            # A shallow source may have been deepened since it was copied.
            depth = "--unshallow" if (self._copy / "shallow").exists() else "--update-shallow"
            fetch = ("fetch", "--quiet", "--force", "--tags", depth, self._source)
            if is_url(self._source):
                _git(self._copy, *fetch, "refs/heads/*:refs/heads/*", "HEAD:refs/remotes/HEAD")
            first, last = self._resolve(good), self._resolve(bad)
            if first == last:
                raise UsageError(f"{good} and {bad} are the same commit.", "Give the good one, and then the bad one.")
            if not is_url(self._source):
                _git(self._copy, *fetch, *(f"{each}:refs/heads/end-{each}" for each in (first, last)))
        if found := self._line(first, last) or self._line(last, first)[::-1]:
            return found
        raise UsageError(
            f"Neither of {good} and {bad} descends from the other.",
            f"Start from where they parted: `git merge-base {good} {bad}` names it. "
            "A shallow clone needs `git fetch --unshallow`.",
        )

    def _make_private_folders(self) -> None:
        """The source may be for its owner's eyes alone. Copies from earlier searches are closed too."""
        with writing_to_cache():
            for folder in (self._copy, self.folder):
                folder.mkdir(mode=0o700, exist_ok=True)
        for folder in filter(Path.is_dir, own_entries("commits")):
            # In a shared cache, it may be someone else's.
            with contextlib.suppress(OSError):
                folder.chmod(0o700)

    def _resolve(self, revision: str) -> str:
        folder, name = Path(self._source), revision
        if is_url(self._source):
            folder, name = self._copy, re.sub(r"^HEAD\b", "refs/remotes/HEAD", revision)
        try:
            return _git(folder, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
        except BackendError:
            raise UsageError(
                f"{revision} is no commit of {self._given}.",
                "Give a tag, a branch or a hash. It may need a `git fetch`.",
            ) from None

    def _line(self, old: str, new: str) -> list["Commit"]:
        """Empty unless `new` descends from `old`."""
        between = set(_git(self._copy, "rev-list", "--ancestry-path", f"{old}..{new}").split())
        log = ("log", "--no-show-signature", "--format=%H %s")
        later = _git(self._copy, *log, "--first-parent", "--reverse", f"{old}..{new}").split("\n")
        lines = [_git(self._copy, *log, "-1", old).strip(), *(line for line in later if line.split(" ")[0] in between)]
        return [Commit(self, *line.partition(" ")[::2]) for line in lines] if between else []

    def check_out(self, commit: str, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        _git(folder.parent, "clone", "--quiet", "--shared", "--no-checkout", self._copy, folder)
        _git(folder, "checkout", "--quiet", "--detach", commit)


def _git_folder(given: str) -> str:
    try:
        return _git(Path(os.path.expanduser(given)), "rev-parse", "--absolute-git-dir").rstrip("\n")
    except BackendError as error:
        advice = "Give the folder of a clone, or its URL."
        raise UsageError(f"--git {given} is not a git repository", advice, error.failure.detail) from None


@dataclass(frozen=True)
class Commit:
    repository: Repository
    hash: str
    subject: str

    def __str__(self) -> str:
        return self.hash[:9]

    @property
    def _folder(self) -> Path:
        return self.repository.folder / self.hash[:12]

    @property
    def program(self) -> Path:
        return self._folder / self.repository.program

    @property
    def built(self) -> bool:
        return self._folder.with_suffix(".built").exists() and self.program.exists()

    def forget_failure(self) -> None:
        with writing_to_cache():
            self._folder.with_suffix(".failed").unlink(missing_ok=True)

    @property
    def _log(self) -> Path:
        return self._folder.with_suffix(".log")

    async def build(self) -> None:
        """Once. A failure is remembered too, unless it was the disk's."""
        with writing_to_cache():
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            async with AsyncFileLock(self._folder.with_suffix(".lock")):
                if self.built:
                    return
                cause = self._earlier_failure() or await self._try_to_build()
        if cause:
            error = BackendError(f"{self} could not be built ({cause}).")
            error.failure = Failure(error.message, f"Its log is {self._log}.", _excerpt(_text_of(self._log)))
            raise error

    def _earlier_failure(self) -> str:
        # Earlier releases marked a commit whose build had only run out of room.
        return "" if no_room_in(_text_of(self._log)) else _text_of(self._folder.with_suffix(".failed"))

    async def _try_to_build(self) -> str:
        """Gives the cause of its failure, or an empty text."""
        self.forget_failure()
        self._folder.with_suffix(".built").unlink(missing_ok=True)
        try:
            await asyncio.to_thread(self.repository.check_out, self.hash, self._folder)
            status = await self._run(self._log)
            if not status and self.program.is_file():
                self._folder.with_suffix(".built").touch()
                return ""
            self._raise_if_out_of_room()
        finally:
            if not self.built:
                await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)
            self._mask_keys_in_log()
        cause = f"exit status {status}" if status else f"it made no {self.repository.program}"
        self._folder.with_suffix(".failed").write_text(cause, encoding="utf-8")
        return cause

    def _mask_keys_in_log(self) -> None:
        """A build may print its command line or its variables."""
        logged = _text_of(self._log)
        if (masked := without_keys(logged)) != logged:
            self._log.write_text(masked, encoding="utf-8")

    def _raise_if_out_of_room(self) -> None:
        """A full disk may have left no room to say so in the log."""
        free_bytes = shutil.disk_usage(self._folder.parent).free
        if free_bytes < _NEARLY_FULL_BYTES:
            raise cache_error(f"the build of {self} failed with only {free_bytes / 1e6:.0f} MB free")
        if no_room_in(_text_of(self._log)):
            advice = f"Make room in {cache_folder()} and {tempfile.gettempdir()}. The log is {self._log}."
            raise BackendError(CACHE_UNWRITABLE, advice, f"the build of {self} ran out of room.")

    async def _run(self, log: Path) -> int:
        with log.open("wb") as output, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            supervisor = await asyncio.create_subprocess_exec(
                *python_command("backends.launch.supervisor"),
                scratch,
                SHELL_FLAG,
                self.repository.command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                cwd=self._folder,
                env=_environment(),
                **AWAY_FROM_CTRL_C,
            )
            assert supervisor.stdin
            try:
                return await supervisor.wait()
            finally:
                supervisor.stdin.close()
                await supervisor.wait()


def _text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def _excerpt(log: str) -> str:
    """The first error, which a parallel build buries, and the end."""
    lines = [line for line in log.splitlines() if line.strip()]
    first = [line for line in lines[:-_LOG_LINES] if _ERROR.search(line)][:1]
    return "\n".join(line[:_LINE_CHARS] for line in (*first, *lines[-_LOG_LINES:]))
