"""The graph compiler. Its folders are its pipeline, and each imports only from those listed after it.

export    frozen programs, their file format, and bundles for C
jit       `compile`, its cache of plans, and `explain`
guards    proofs that a call's Python may be skipped
runtime   lowering to kernel launches, the memory plan, and the executor
tracing   lazy tracing, and functionalization of a trace into a graph
passes    rewrites of a graph, one to a file
ir        the graph, its verifier, its text and its picture
"""
