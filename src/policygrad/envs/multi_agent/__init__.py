"""Envs with several agents, which all share one policy."""
