from contextlib import ExitStack, closing

import pytest

from backends.sensors.sampler import Sampler
from tests.support.exporters import StandIn


@pytest.fixture
def export():
    with ExitStack() as stack:
        yield lambda page: stack.enter_context(StandIn(page))


@pytest.fixture
def sampler():
    with closing(Sampler()) as opened:
        yield opened


@pytest.fixture
def files(tmp_path):
    """Writes a made-up /sys or /proc under `tmp_path`."""

    def write(folder, contents):
        for name, content in contents.items():
            (path := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())
        return tmp_path / folder

    return write
