"""Readings of the machines that the servers run on, one file for each source."""
