"""The backend of torch.compile. docs/architecture.md says how it divides Dynamo's graph."""
