from backends.config.loading import Config
from tests.support.agent import agent_prompt
from tests.support.driving import target
from tests.support.made_up_watch import MadeUpWatch
from tests.support.screens import until
from tui.app import DuelApp
from tui.commands.watch.request_duel import RequestDuelScreen
from tui.screens.replay import ReplayScreen


async def test_a_request_waits_for_enter_and_goes_whole_to_the_watched_server_and_a_new_side(serve):
    a, b, watch = serve(models=("m", "used")), serve("llama.cpp", models=("used",)), MadeUpWatch()
    run = watch.request(agent_prompt(), model="used", api="openai", options={"temperature": 0.5})
    app = DuelApp(ReplayScreen("watch", watch.events[:2]))
    async with app.run_test(size=(80, 24)) as pilot:
        await app.push_screen(screen := RequestDuelScreen(Config(), target(a), run))
        await until(app, "request 1", "12 tools", "the app's server and its prompt cache", "adds a side", "esc Back")
        await pilot.press("f7")
        await pilot.press("ctrl+n")
        await pilot.pause()
        await pilot.press("shift+tab")
        app.focused.value = b.url
        await pilot.press("enter")
        await until(app, "llama.cpp", "request 1", condition=lambda: app.screen is screen)
        assert not a.runs
        await pilot.press("enter")
        await until(app, condition=lambda: screen.duel.ended)
        await pilot.press("escape")
        await until(app, condition=lambda: app.screen is app.live)
    for (sent,) in (a.runs, b.runs):
        assert (sent.route, sent.body["model"], sent.body["temperature"]) == ("/v1/chat/completions", "used", 0.5)
        assert (len(sent.tools), len(sent.messages)) == (12, len(run.prompt.messages))
