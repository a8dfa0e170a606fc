"""Readings of this machine, one file for each source."""
