"""Other engines, which run parts of a graph when they are asked to."""
