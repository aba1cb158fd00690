"""The implementation of `gnnc.distributed`."""
