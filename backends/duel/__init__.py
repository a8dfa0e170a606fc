"""The order of runs, and the timing of each."""
