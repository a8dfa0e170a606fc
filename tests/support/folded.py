"""An experiment that a test can also read as its latest duel."""

from backends.analysis.experiment import Experiment
from backends.history import library

_OWN = vars(Experiment()).keys()


class Folded(Experiment):
    def __getattr__(self, name):
        if name in _OWN or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.duel, name)

    def __setattr__(self, name, value):
        if name not in _OWN and name in vars(getattr(self, "duel", self)) and "duel" in vars(self):
            setattr(self.duel, name, value)
        else:
            super().__setattr__(name, value)


def loaded(path):
    both = Folded()
    vars(both).update(vars(library.load(path)[1]))
    return both
