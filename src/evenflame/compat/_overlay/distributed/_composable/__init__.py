"""The older path to `fully_shard`, which libraries still import."""
