"""The course's exercises, and the small task on which their answers are checked exactly."""
