"""How each server is recognised, asked and understood."""
