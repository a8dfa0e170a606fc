"""The commands that run or compare duels, by the same names as in `backends.commands`.

Each is a module or a package. It has a function of the command's name, which reads the operands and runs the job, and
a `VIEW` (`tui.reports.view`) if it has a step of its own.
"""
