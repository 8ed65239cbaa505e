"""From an optimised graph to kernel launches, and the executor that runs them."""
