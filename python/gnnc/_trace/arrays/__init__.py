"""The stand-in for an array, and its operations."""
