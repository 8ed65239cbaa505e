"""Stands between mpiexec and one rank, to say which rank died when that rank cannot. Run by its path."""

import ast
import os
import signal
import sys

if __package__:
    from evenflame.distributed._environment import launched_seat
else:
    from _environment import launched_seat  # type: ignore[no-redef]


def main() -> None:
    command, hidden_variables = ast.literal_eval(os.environ.pop("EVENFLAME_RANK_COMMAND"))
    os.environ.update(hidden_variables)
    # The rank writes to this pipe as Python shuts down, which tells an orderly end from `os._exit(0)`.
    farewell, written = os.pipe()
    os.set_inheritable(written, True)
    os.set_blocking(farewell, False)
    child = os.posix_spawn(command[0], command, os.environ | {"EVENFLAME_FAREWELL": str(written)})
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(ending, signal.SIG_IGN)  # mpiexec signals the rank too, which may want to save its work first.
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        _report(f"was killed by signal {-status} ({signal.strsignal(-status)})", 128 - status)
    if status:
        _report(f"exited with status {status}", status)
    try:
        os.read(farewell, 1)
    except BlockingIOError:
        _report("exited without leaving the job", 1)


def _report(fate: str, status: int) -> None:
    print(f"evenflame: rank {launched_seat().rank} {fate}.", file=sys.stderr, flush=True)
    sys.exit(status)


if __name__ == "__main__":
    main()
