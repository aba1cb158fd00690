"""Helpers that know nothing of arrays, graphs or programs."""
