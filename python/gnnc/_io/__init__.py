"""The parts of `gnnc.io`. The runtime does the reading, checking and writing."""
