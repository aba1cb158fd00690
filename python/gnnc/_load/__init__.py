"""Runs artifacts, without the compiler."""
