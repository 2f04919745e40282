"""Every kind of env behind one protocol: discovery, validation, identity and batched stepping.

`source.find_env` is the entry point. `adapters` translates each env API, `vector` steps batches on
the host, `jax` holds the envs that run inside XLA, and `multi_agent` handles games.
"""
