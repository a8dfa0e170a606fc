"""A finished duel for the terminal, or as Markdown, CSV, JSON or HTML."""
