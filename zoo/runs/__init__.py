"""The run folder, and everything that reads it."""
