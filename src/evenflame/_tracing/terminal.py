"""Showing text that comes from a file."""


def printable(text: object) -> str:
    """`text` with its control characters escaped, so that it cannot steer the terminal."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in str(text))
