"""Commands, flags and the config file."""
