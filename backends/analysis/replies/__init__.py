"""What the sides said: text, tool calls, faults, and whether they agree."""
