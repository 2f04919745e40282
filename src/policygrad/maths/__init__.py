"""Pure functions on arrays. Nothing here knows of envs, files or devices."""
