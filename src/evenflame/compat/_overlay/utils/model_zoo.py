"""The older name of `hub`."""

from evenflame.hub import _progress_bar as tqdm
from evenflame.hub import load_state_dict_from_url as load_url

__all__ = ["load_url", "tqdm"]
