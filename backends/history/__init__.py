"""The recordings that have been kept: finding them, and reading those of any format."""
