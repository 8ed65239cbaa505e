"""Additions to `utils.data.datapipes`."""
