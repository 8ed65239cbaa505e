from evenflame import Tensor, vmap
from evenflame._core.pytree import tree_flatten, tree_unflatten

__all__ = ["Tensor", "tree_flatten", "tree_unflatten", "vmap"]
