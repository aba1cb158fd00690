"""The stand-ins for graphs and snapshots, and their operations."""
