"""What plain pickles of tensors call."""

from collections.abc import Callable
from typing import Any

from evenflame import device
from evenflame.compat._plain_pickles import functions_of

globals().update(functions_of("torch.serialization"))

DEFAULT_PROTOCOL = 2
MAP_LOCATION = Callable[[Any, str], Any] | device | str | dict[str, str] | None
