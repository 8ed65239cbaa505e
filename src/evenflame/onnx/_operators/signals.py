"""Operators on sampled signals."""
