"""Comparisons of algorithms and settings over many seeds."""
