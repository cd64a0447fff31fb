"""Trains speech models inside a memory budget."""
