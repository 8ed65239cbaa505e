"""Details of `hub` that libraries import."""

from urllib.parse import urlparse

from evenflame.hub import _HASH_IN_NAME as HASH_REGEX
from evenflame.hub import _progress_bar as tqdm

__all__ = ["HASH_REGEX", "tqdm", "urlparse"]
