"""A finished duel as a table or as JSON."""
