"""Tools that act on a model's parameters and gradients."""
