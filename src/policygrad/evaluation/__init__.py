"""Scoring a policy, a rule or a teacher on whole episodes."""
