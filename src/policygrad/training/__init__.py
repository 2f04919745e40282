"""A run's specification, state and update step, and the executors that run the step."""
