"""Running a policy or a critic on raw observations."""
