"""Pure functions from events to metrics, verdicts and findings."""
