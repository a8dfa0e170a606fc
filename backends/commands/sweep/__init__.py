"""`llmduel sweep` over one setting: the same sides at each of its values."""

from backends.commands import Command
from backends.commands.sweep.points import SweepPoint


class Sweep(Command):
    step = SweepPoint


COMMAND = Sweep()
