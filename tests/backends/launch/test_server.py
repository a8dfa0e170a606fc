import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from backends.launch.launcher import Launcher
from backends.launch.server_process import ServerProcess
from backends.launch.spec import LaunchSpec
from backends.model.errors import BackendError
from backends.system.files import cache_folder
from tests.support.driving import LIMIT_S, gone, wait_until

OWNER = """
import os, sys
from backends.launch.server_process import ServerProcess
SERVE = '''
import http.server, subprocess, sys
subprocess.Popen([sys.executable, "-c", "import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(60)"])
subprocess.run([sys.executable, "-c", "import os, time; os.fork() or (os.setsid(), time.sleep(60))"])
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), http.server.SimpleHTTPRequestHandler).serve_forever()
'''
with ServerProcess("test") as server:
    server.start([sys.executable, "-c", SERVE, str(server.port)], os.environ, "/")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("ending", [None, signal.SIGKILL])
def test_a_server_and_its_workers_end_with_their_owner(ending):
    with subprocess.Popen([sys.executable, "-c", OWNER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        family = psutil.Process(owner.pid).children(recursive=True)
        assert len(family) == 4
        if ending:
            owner.send_signal(ending)
    wait_until(lambda: all(map(gone, family)))
    assert list((cache_folder() / "running").iterdir()) == []


def test_a_server_that_will_not_start_shows_its_log():
    with ServerProcess("Broken") as server:
        with pytest.raises(BackendError, match="Broken did not start"):
            server.start([sys.executable, "-c", "raise SystemExit('no such model')"], os.environ, "/")
        assert "no such model" in server.log()


NEVER_READY = [sys.executable, "-c", "import sys, time; print(sys.argv, flush=True); time.sleep(600)", "{port}"]


def test_a_stop_calls_off_every_start_that_is_waiting():
    launcher = Launcher(LaunchSpec(command=NEVER_READY))
    with ThreadPoolExecutor() as pool:
        starts = [pool.submit(launcher.start, 600) for _ in range(2)]
        wait_until(launcher.log)
        launcher.stop()
        assert [type(start.exception(LIMIT_S)) for start in starts] == [BackendError] * 2
    assert not launcher.running


def test_a_start_is_given_up_at_its_limit():
    with pytest.raises(BackendError, match=r"not ready in 0\.2 s"):
        Launcher(LaunchSpec(command=NEVER_READY)).start(0.2)


def test_the_keys_that_a_server_prints_are_hidden():
    script = "import os, sys; print(sys.argv[1:], os.environ['HF_TOKEN'])"
    command = [sys.executable, "-c", script, "--api-key", "sesame-1,sesame-2", "--password=sesame-3"]
    launcher = Launcher(LaunchSpec(command=command, environment={"HF_TOKEN": "sesame-4"}))
    with pytest.raises(BackendError):
        launcher.start(LIMIT_S)
    assert launcher.log().strip() == "['--api-key', '[key],[key]', '--password=[key]'] [key]"


def test_a_server_that_listens_only_elsewhere_is_stopped_without_waiting_for_it(monkeypatch):
    launcher = Launcher(LaunchSpec(command=NEVER_READY))
    claimed = SimpleNamespace(status=psutil.CONN_LISTEN, laddr=SimpleNamespace(ip="192.0.2.1", port=launcher.port))
    monkeypatch.setattr(psutil.Process, "net_connections", lambda *_: [claimed])
    with pytest.raises(BackendError, match="open to the network"):
        launcher.start(LIMIT_S)
