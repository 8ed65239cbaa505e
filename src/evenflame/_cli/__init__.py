"""The `evenflame` command."""
