"""Watching a run: its loop, logs, health checks and progress."""
