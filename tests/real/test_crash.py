import asyncio
import os

import psutil

from backends.launch.server_process import ServerProcess, free_port
from tests.support.driving import target
from tests.support.screens import finish, live, shown, until


async def test_a_server_that_is_killed_in_its_reply_and_restarted_is_measured_again(llama_cpp_bin, q8_gguf, serve):
    port = free_port()
    command = [llama_cpp_bin / "llama-server", "-m", q8_gguf, "-np", "1", "--host", "127.0.0.1", "--port", str(port)]
    with ServerProcess("first", port) as first, ServerProcess("second", port) as second:
        await asyncio.to_thread(first.start, [*command, "-c", "512"], os.environ, "/health")
        endless = target(first.url, chosen={"max_tokens": 48, "ignore_eos": True})
        async with live(endless, serve(), (160, 45)) as (app, pilot):
            await pilot.press("H", "i", "enter")
            await until(app, "▌")
            psutil.Process(first._supervisor.pid).children()[0].kill()
            await until(app, "✗ The stream ended before", "One two three four", "Repeat")
            await asyncio.to_thread(second.start, [*command, "-c", "1024"], os.environ, "/health")
            await finish(app, pilot, "ctrl+r")
            # On a busy machine the gauges are drawn only once a second.
            await until(app, "of 1,024")
            assert (shown(app).count("prompt intact"), "✗" in shown(app)) == (2, False)
            assert app.live.duel.runs[0].usage.output_tokens == 48
