"""`gnnc.jit`: traces a function for a call, and finds and runs that trace at later calls."""
