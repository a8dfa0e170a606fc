"""The figures of a run, and the verdicts that compare them."""
