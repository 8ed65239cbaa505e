"""Additions to `distributions`."""
