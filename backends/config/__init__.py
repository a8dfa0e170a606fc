"""The options, and how flags, variables and llmduel.toml become sides and plans."""
