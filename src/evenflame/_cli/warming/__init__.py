"""What `evenflame warm` runs: the program, and then the kernels that it would need elsewhere."""
