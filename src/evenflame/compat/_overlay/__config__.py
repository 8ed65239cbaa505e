"""What this "PyTorch" was built with."""

import evenflame


def show() -> str:
    return f"evenflame {evenflame.__version__}, which generates its kernels with LLVM.\n"


def parallel_info() -> str:
    return f"evenflame runs an operator on up to {evenflame.get_num_threads()} threads.\n"
