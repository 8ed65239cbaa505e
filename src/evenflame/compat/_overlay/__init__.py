"""Modules that exist only under the name `torch`, so that other libraries import. They mirror its layout."""
