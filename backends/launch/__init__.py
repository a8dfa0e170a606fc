"""Installs, starts and stops the servers that llmduel runs itself."""
