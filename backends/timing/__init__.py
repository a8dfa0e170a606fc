"""The timing process, and its client."""
