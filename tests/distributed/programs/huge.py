"""A message whose length does not fit in 31 bits."""

import evenflame as ef
import evenflame.distributed as dist
from tests.distributed.programs.checks import run_checks


def check_a_message_over_two_gibibytes():
    x, step = ef.empty((1 << 31) + 12345, dtype=ef.uint8), 1 << 24
    marks = ef.arange(1, len(x[12344::step]) + 1, dtype=ef.uint8)
    x[12344::step] = marks * (dist.get_rank() == 0)
    dist.broadcast(x, src=0)
    assert x[12344::step].tolist() == marks.tolist() and x[-1] == marks[-1]


dist.init_process_group("gloo")
run_checks(globals())
