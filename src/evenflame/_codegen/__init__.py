"""Machine code: a typed builder over LLVM IR, targets, the JIT and its cache, plans and threads."""
