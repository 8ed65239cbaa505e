"""Machine code: a typed builder over LLVM IR, targets, the JIT and its cache, plans and threads."""

import sys

if sys.platform == "win32":
    raise ImportError("evenflame does not run on Windows: its threads and memory need POSIX. Run it under WSL 2.")

from evenflame._codegen.cpython_layouts import check_interpreter

check_interpreter()
