"""Where llmduel keeps its files. Each place can be moved with a variable."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Server builds, models and vocabularies: all of it can be fetched again."""
    return _folder("LLMDUEL_CACHE_DIR", platformdirs.user_cache_path("llmduel", appauthor=False))


def data_folder() -> Path:
    return _folder("LLMDUEL_DATA_DIR", platformdirs.user_data_path("llmduel", appauthor=False))


def config_folder() -> Path:
    return _folder("LLMDUEL_CONFIG_DIR", platformdirs.user_config_path("llmduel", appauthor=False))


def _folder(variable: str, default: Path) -> Path:
    chosen = os.environ.get(variable)
    return Path(chosen).expanduser().absolute() if chosen else default
