"""Frozen programs: their inputs, their graphs for every allowed size, their file format, and bundles for C."""
