"""One file for each API, and their framing. No I/O."""
