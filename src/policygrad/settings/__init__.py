"""Typed settings: configs, schedules, and their file formats."""
