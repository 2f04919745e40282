"""Collecting rollouts from envs, and the running statistics over them."""
