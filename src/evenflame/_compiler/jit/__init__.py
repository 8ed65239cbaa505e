"""`compile`: its cache of plans, its replay of calls whose Python may be skipped, and `explain`."""
