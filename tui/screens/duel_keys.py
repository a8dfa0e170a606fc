"""The live screen's keys, in the order of its footer, menu and help."""

from tui.keys import bind
from tui.screens.panes import PAGE_KEYS, VIEW_KEYS

DUEL_KEYS = (
    bind("cancel", "Cancel", "Stop the duel, and keep the results so far"),
    *PAGE_KEYS,
    bind("skip", "Skip wait", "Stop waiting for the GPU to cool"),
    bind("fix", "Fix", "Run again with a larger context, or with a workload that fits"),
    bind("overflow", "Overflow", "Send a prompt that is too long for side A and fits side B"),
    bind("repeat", "Repeat", "Send the last prompt again"),
    bind("converse", "Chat", "Switch between single prompts and a conversation", show=False),
    bind("open", "Open", "Open a text file, or JSON chat messages, as the prompt", show=False),
    *VIEW_KEYS,
    bind("setup", "Set-up", "Add a side, or change a server, model, flags or settings"),
    bind("workload", "Workload", "Measure speed, or test for throttling or truncation"),
    bind("mode", "Mode", "Switch between alternating and parallel"),
    bind("restart_a", "Restart A", "Restart A's server, and repeat the last duel", "restart('a')", show=False),
    bind("restart_b", "Restart B", "Restart B's server, and repeat the last duel", "restart('b')", show=False),
    bind(
        "restart",
        "Restart",
        "Restart the selected pane's server, and repeat the last duel",
        "restart_pane",
        False,
        priority=False,
    ),
    bind("logs", "Logs", "Show the log of each server that llmduel started", show=False),
    bind("history", "History", "List earlier duels, to replay or delete them", show=False),
    bind("noise", "Noise", "Run side A against itself, to see how noisy this machine is", show=False),
    bind("quality", "Quality", "Check whether each side's output is as good as A's", show=False),
    bind("diagnose", "Why slow?", "Find what slows this server down, and try the fixes", show=False),
    bind("clear", "Clear", "Clear the panes and the prompt, and end the conversation", show=False),
    bind("command", "Command", "Copy and show the command line that repeats this set-up", show=False),
    bind("editor", "Editor", "Switch the prompt between one line and an editor", show=False),
)
