"""What each side is, and what it runs with."""
