"""How processes that no MPI launcher started become one MPI job.

They meet in a store (`meeting`), connect to rank 0 (`lifeline`), and over those connections give MPI what its own
launcher would have (`pmi`). The same connections then tell each rank when another has died.
"""
