"""The stored formats of checkpoints and run directories."""
