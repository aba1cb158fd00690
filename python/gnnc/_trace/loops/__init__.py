"""Traces `gnnc.scan`."""
