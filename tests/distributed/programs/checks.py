"""What the programs share. A launch is costly, so each runs many checks."""

import contextlib
import re
import sys

import evenflame as ef
import evenflame.distributed as dist


def run_checks(namespace):
    """Call every `check_*` function, or those that the command line names."""
    for name, check in list(namespace.items()):
        if name.startswith("check_") and any(part in name for part in sys.argv[1:] or [""]):
            ef.manual_seed(0)
            check()
            dist.barrier()
            say(name)
    say("done")


def say(*words):
    if dist.get_rank() == 0:
        print(*words, flush=True)


@contextlib.contextmanager
def raises(kind, pattern):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), error
    else:
        raise AssertionError(f"expected {kind.__name__}: {pattern}")


def assert_same(actual, expected):
    assert ef.digest(actual) == ef.digest(expected), (actual, expected)
