"""Initialising a policy by imitating a function, another policy, or recorded episodes."""
