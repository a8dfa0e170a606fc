import os
import signal
import subprocess
import sys

import psutil
import pytest

from backends.errors import BackendError
from backends.folders import cache_folder
from backends.launch.server import Server
from tests.support.driving import gone, wait_until

OWNER = """
import os, sys
from backends.launch.server import Server
SERVE = '''
import http.server, subprocess, sys
subprocess.Popen([sys.executable, "-c", "import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(60)"])
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), http.server.SimpleHTTPRequestHandler).serve_forever()
'''
with Server("test") as server:
    server.start([sys.executable, "-c", SERVE, str(server.port)], os.environ, "/")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("ending", [None, signal.SIGKILL])
def test_a_server_and_its_workers_end_with_their_owner(ending):
    with subprocess.Popen([sys.executable, "-c", OWNER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        family = psutil.Process(owner.pid).children(recursive=True)
        assert len(family) == 3
        if ending:
            owner.send_signal(ending)
    wait_until(lambda: all(map(gone, family)))
    assert list((cache_folder() / "running").iterdir()) == []


def test_a_server_that_will_not_start_shows_its_log():
    with Server("Broken") as server:
        with pytest.raises(BackendError, match="Broken did not start"):
            server.start([sys.executable, "-c", "raise SystemExit('no such model')"], os.environ, "/")
        assert "no such model" in server.log()
