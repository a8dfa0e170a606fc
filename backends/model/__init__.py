"""Plain data that every package may import."""
