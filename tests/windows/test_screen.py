"""The live screen under the pilot, on whatever system this is."""

from tests.support import screens
from tests.support.screens import finish, live, shown, until


async def test_a_typed_prompt_is_answered_and_counted_on_the_screen(serve, monkeypatch):
    # Under Wine on a busy machine, each child process takes many seconds to start.
    monkeypatch.setattr(screens, "LIMIT_S", 4 * screens.LIMIT_S)
    async with live(serve(), serve("llama.cpp", chunks=("Grüße", " zurück"))) as (app, pilot):
        await finish(app, pilot, "enter", "H", "i", "enter")
        await until(app, "One two three four", "Grüße zurück")
        assert shown(app).count("prompt intact 20 of 20") == 2
