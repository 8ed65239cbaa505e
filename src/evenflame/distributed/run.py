"""torchrun: start a program's ranks on this machine, as a job of its own or as one node of a larger one."""

from __future__ import annotations

import argparse
import os
import sys
import uuid
from collections.abc import Sequence
from typing import Any

from evenflame._codegen.threads import usable_cores
from evenflame.distributed.elastic.multiprocessing import ChildFailedError, SignalException
from evenflame.distributed.launcher import LaunchConfig, elastic_launch

__all__ = ["get_args_parser", "main", "run"]

# Each with its default, which also gives its type. As for torchrun, a variable such as PET_NNODES replaces a default.
_OPTIONS: dict[str, tuple[Any, str]] = {
    "nnodes": ("1", "the number of machines, or MIN:MAX"),
    "nproc-per-node": ("1", "the number of ranks on this machine, or 'cpu' or 'auto' for one on each core"),
    "standalone": (False, "one machine, on a free port"),
    "node-rank": (0, "this machine's number, for the static rendezvous"),
    "master-addr": ("127.0.0.1", "the address of node 0, for the static rendezvous"),
    "master-port": (0, "a free port there: by default 29500, or any for one machine"),
    "rdzv-backend": ("static", "static, or c10d, where machines need no numbers and may come and go"),
    "rdzv-endpoint": ("", "HOST:PORT of the machine at which all meet"),
    "rdzv-id": ("none", "the job's name"),
    "rdzv-conf": ("", "KEY=VALUE,...: join_timeout and last_call_timeout in seconds, and is_host"),
    "local-addr": ("", "this machine's address: by default the one from which it reaches the endpoint"),
    "max-restarts": (0, "how often to start all ranks again after a failure"),
    "monitor-interval": (0.1, "seconds between looks at the ranks"),
    "shutdown-timeout": (30.0, "seconds between asking a rank to end and killing it"),
    "signals-to-handle": (LaunchConfig.signals_to_handle, "the signals to pass on to the ranks"),
    "start-method": ("spawn", "how functions are started: a script always gets a new interpreter"),
    "role": ("default", "the ranks' ROLE_NAME"),
    "module": (False, "the program is a module, as for python -m"),
    "no-python": (False, "the program is an executable"),
    "run-path": (False, "run the script with runpy, as is always done"),
    "log-dir": ("", "the folder for the ranks' logs"),
    "redirects": ("0", "streams to write to the logs only: 1 stdout, 2 stderr, 3 both; or LOCAL_RANK:STREAMS,..."),
    "tee": ("0", "streams to write to the logs and also show, as for --redirects"),
    "local-ranks-filter": ("", "show the output of only these local ranks, such as 0,2"),
}
_SHORT_FLAGS = {"module": ["-m"], "redirects": ["-r"], "tee": ["-t"]}


def get_args_parser() -> argparse.ArgumentParser:
    """Return the parser of torchrun's command line."""
    parser = argparse.ArgumentParser("torchrun", description=__doc__)
    for name, (default, text) in _OPTIONS.items():
        flags = dict.fromkeys([*_SHORT_FLAGS.get(name, ()), f"--{name}", f"--{name.replace('-', '_')}"])
        preset = os.environ.get(f"PET_{name.replace('-', '_').upper()}")
        if default is False:
            parser.add_argument(*flags, action="store_true", default=preset not in (None, "", "0"), help=text)
        else:
            parser.add_argument(*flags, type=type(default), default=preset or default, help=text)
    parser.add_argument("training_script", help="the program")
    parser.add_argument("training_script_args", nargs=argparse.REMAINDER, help="its arguments")
    return parser


def _number(flag: str, text: object) -> int:
    if not str(text).strip().isdecimal():
        raise ValueError(f"--{flag} needs a whole number, but got {text!r}.")
    return int(str(text))


def _stream_choice(flag: str, text: str) -> int | dict[int, int]:
    pairs = [part.rpartition(":") for part in str(text).split(",")]
    if any(streams.strip() not in ("0", "1", "2", "3") for *_, streams in pairs):
        raise ValueError(f"--{flag} needs 0, 1, 2 or 3, or a list such as 0:1,1:3, but got {text!r}.")
    return {_number(flag, rank): int(streams) for rank, _, streams in pairs} if ":" in str(text) else int(text)


def _config_from(args: argparse.Namespace) -> LaunchConfig:
    least, _, most = str(args.nnodes).partition(":")
    min_nodes, max_nodes = _number("nnodes", least), _number("nnodes", most or least)
    is_per_core = args.nproc_per_node in ("cpu", "auto")
    pairs = (part.partition("=") for part in (args.rdzv_conf or "").split(",") if part.strip())
    settings: dict[str, Any] = {key.strip(): value.strip() for key, _, value in pairs}
    backend, endpoint, run_id = args.rdzv_backend, args.rdzv_endpoint, args.rdzv_id
    if args.standalone:
        if max_nodes > 1:
            raise ValueError(f"--standalone is for one machine, but --nnodes is {args.nnodes}.")
        backend, endpoint, run_id = "c10d", "", str(uuid.uuid4())
    elif backend == "static":
        settings.setdefault("rank", args.node_rank)
        host = args.master_addr or "127.0.0.1"
        host = f"[{host}]" if ":" in host else host
        endpoint = endpoint or f"{host}:{args.master_port or (29500 if max_nodes > 1 else 0)}"
    shown = [_number("local-ranks-filter", x) for x in (args.local_ranks_filter or "").split(",") if x]
    return LaunchConfig(
        min_nodes,
        max_nodes,
        usable_cores() if is_per_core else _number("nproc-per-node", args.nproc_per_node),
        run_id=run_id,
        role=args.role,
        rdzv_endpoint=endpoint,
        rdzv_backend=backend,
        rdzv_configs=settings,
        max_restarts=args.max_restarts,
        monitor_interval=args.monitor_interval,
        start_method=args.start_method,
        local_addr=args.local_addr or None,
        log_dir=args.log_dir or None,
        log_line_prefix_template=os.environ.get("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"),
        redirects=_stream_choice("redirects", args.redirects),
        tee=_stream_choice("tee", args.tee),
        local_ranks_filter=shown or None,
        signals_to_handle=args.signals_to_handle,
        shutdown_timeout=args.shutdown_timeout,
    )


def run(args: argparse.Namespace) -> None:
    """Run the job that parsed arguments describe. If it fails, raise `ChildFailedError`."""
    if args.no_python and args.module:
        raise ValueError("--no-python and --module cannot be used together.")
    if not (args.no_python or args.module or os.path.exists(args.training_script)):
        raise FileNotFoundError(f"there is no script at {args.training_script!r}.")
    python = [] if args.no_python else [sys.executable, "-m" if args.module else "--"]
    command = [*python, args.training_script, *args.training_script_args]
    elastic_launch(_config_from(args), command[0])(*command[1:])


def main(argv: Sequence[str] | None = None) -> None:
    """Start the ranks that the arguments ask for."""
    parser = get_args_parser()
    try:
        run(parser.parse_args(argv))
    except SignalException as error:
        sys.exit(128 + error.sigval)
    except ChildFailedError as error:
        sys.exit(f"evenflame: {error}")
    except (RuntimeError, ValueError, OSError) as error:
        parser.exit(2, f"torchrun: {error}\n")


if __name__ == "__main__":
    main()
