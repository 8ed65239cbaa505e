"""Where `fully_shard` used to be."""
