"""The demo: its data, its network and its training loop."""
