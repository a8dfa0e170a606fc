"""Writes a duel's events to disk, without their keys."""
