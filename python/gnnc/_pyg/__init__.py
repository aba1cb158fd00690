"""Runs PyG's layers by tracing their own code. docs/architecture.md says how."""
