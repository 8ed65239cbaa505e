"""Stands between mpiexec and one rank, to say which rank died when that rank cannot. Run by its path."""

import ast
import os
import signal
import sys


def main() -> None:
    from _environment import launched_seat

    command = ast.literal_eval(os.environ.pop("EVENFLAME_RANK_COMMAND"))
    child = os.posix_spawn(command[0], command, os.environ)
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(ending, signal.SIG_IGN)  # mpiexec signals the rank too, which may want to save its work first.
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status:
        fate = (
            f"was killed by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
        )
        print(f"evenflame: rank {launched_seat().rank} {fate}.", file=sys.stderr, flush=True)
    sys.exit(128 - status if status < 0 else status)


if __name__ == "__main__":
    main()
