"""JAX's arrays, tracers and transformations. Imported only once a JAX array has been seen."""
