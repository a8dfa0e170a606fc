"""Vocabularies and prompt counting."""
