"""Additions to `nn.modules`."""
