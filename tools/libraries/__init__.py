"""Try the most used libraries that depend on torch, and write `docs/libraries.md`. See `__main__.py`."""
