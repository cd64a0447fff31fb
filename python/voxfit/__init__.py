"""Trains speech and language models inside a memory budget."""
