import os
import socket
import sys
from contextlib import ExitStack

import pytest

from backends.sensors import ports

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has sock_diag")


@pytest.mark.parametrize(("family", "ip"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")])
def test_the_kernels_answer_and_its_tables_give_the_same_socket_among_many(family, ip):
    with ExitStack() as stack:
        try:
            listeners = [stack.enter_context(socket.create_server((ip, 0), family=family)) for _ in range(100)]
            list(ports._ask_kernel(family, 0))
        except OSError:
            pytest.skip("this machine lacks IPv6 or sock_diag")
        for listener in listeners[::11]:
            port, expected = listener.getsockname()[1], (ip, os.geteuid(), os.fstat(listener.fileno()).st_ino)
            assert list(ports._ask_kernel(family, port)) == [expected]
            assert expected in ports._read_tables(port)


def test_the_tables_are_read_where_the_kernel_refuses_the_question(monkeypatch):
    monkeypatch.setattr(socket, "IPPROTO_TCP", 253)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert (ports.port_owner({"127.0.0.1"}, port), ports.port_users(port)) == (os.getpid(), {os.geteuid()})
