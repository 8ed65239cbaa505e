"""Under `shard_batch`, each rank updates only its share of a weight, and nothing but a count can tell."""

import contextlib
import os
import sys
import time
from pathlib import Path
from unittest.mock import Mock, patch

import evenflame as ef
import evenflame.distributed as dist
from evenflame import nn
from evenflame.distributed import _work
from evenflame.distributed._job import post
from evenflame.distributed.optim import ZeroRedundancyOptimizer
from evenflame.distributed.tensor import _updates
from evenflame.distributed.tensor.debug import CommDebugMode
from evenflame.optim import _stepwise
from tests.distributed.programs.checks import assert_same, raises, run_checks

dist.init_process_group("gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
FOLDER, WIDTH = Path(sys.argv.pop(1)), 276  # The ranks' shares are equal.


class Run:
    """Training on sharded batches, or on whole ones. With many `rows`, ranks share each gradient's terms."""

    def __init__(self, is_sharded, make_optimizer=ef.optim.AdamW, rows=6, dtype=ef.float32):
        ef.manual_seed(1)
        self.model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 2 * WIDTH)).to(dtype)
        self.optimizer, self.weight = make_optimizer(self.model.parameters()), self.model[2].weight
        self.is_sharded, self.x = is_sharded, ef.randn(rows, WIDTH, dtype=dtype)

    def backward(self):
        self.model(dist.shard_batch(self.x) if self.is_sharded else self.x).square().mean().backward()

    def train(self, steps, before_step=lambda run: None):
        for _ in range(steps):
            self.optimizer.zero_grad()
            self.backward()
            before_step(self)
            self.optimizer.step()
        return self

    def everything(self):
        return [self.model, self.optimizer, [x.grad for x in self.model.parameters()]]


def assert_agree(script, **options):
    """`script(run)` returns what to compare, besides all that training leaves behind."""
    sharded, plain = ([script(run), run.everything()] for run in (Run(True, **options), Run(False, **options)))
    assert_same(sharded, plain)


def clip(run):
    nn.utils.clip_grad_norm_(run.model.parameters(), 1e-3)


def elements_updated(action):
    spy = Mock(wraps=_updates.write_each)
    with patch.object(_updates, "write_each", spy), patch.object(_stepwise, "write_each", spy):
        action()
    # The optimizer also counts its steps with this function, in rows that are used up by then.
    return sum(row[0].numel() for call in spy.call_args_list for row in call.args[1])


def bytes_sent(action):
    with CommDebugMode() as mode:
        action()
    return mode.get_total_bytes()


def check_each_rank_updates_only_its_share():
    weights, biases, is_one_machine = 3 * WIDTH * WIDTH, 3 * WIDTH, not post().can_pace
    run = Run(True)
    first = bytes_sent(run.backward)
    run.train(2)
    assert elements_updated(lambda: run.train(1)) == weights // SIZE + biases
    # The weights are gathered in place of the gradients. The rest is the note with which ranks meet in the step.
    assert 0 < bytes_sent(lambda: run.train(1)) - first < 1000 * SIZE
    run.train(2, clip)
    assert elements_updated(lambda: run.train(1, clip)) == weights // (SIZE if is_one_machine else 1) + biases
    run = Run(True, rows=512 * SIZE).train(2)
    assert elements_updated(lambda: run.train(1)) == weights // (SIZE if is_one_machine or SIZE > 2 else 1) + biases


def check_no_bit_changes():
    for make_optimizer in (ef.optim.AdamW, lambda x: ef.optim.SGD(x, momentum=0.9), ef.optim.Adafactor):
        assert_agree(lambda run: run.train(3).weight.grad, make_optimizer=make_optimizer)
    assert_agree(lambda run: run.train(3).weight.grad, rows=512 * SIZE)
    assert_agree(lambda run: run.train(3).weight.grad, dtype=ef.bfloat16)
    by_hand = Run(True, lambda x: ZeroRedundancyOptimizer(x, ef.optim.AdamW))
    assert_same(by_hand.train(3).model, Run(False).train(3).model)


def check_programs_may_do_anything_between_steps():
    def script(run):
        kept = run.train(3).weight.grad
        run.train(2, clip).train(2)
        run.optimizer.state[run.weight]["exp_avg"].mul_(0.5)
        run.train(2).optimizer.load_state_dict(run.optimizer.state_dict())
        run.train(2, Run.backward).train(2)  # These gradients accumulate.
        seen = run.optimizer.state[run.weight]["exp_avg_sq"].numpy()
        run.train(2).x = run.x.repeat(256, 1)  # The gradients now come in other shares.
        run.train(2).is_sharded = False
        run.train(1)
        return [kept, ef.tensor(seen)]

    assert_agree(script)


def check_parameters_may_share_memory():
    def script(run):
        run.model[0].weight.data = run.weight.data[WIDTH // 2 :][:WIDTH]
        return run.train(3).weight.grad

    assert_agree(script)


def check_a_gradient_outlives_the_tensor_that_it_came_from():
    weight, incoming = nn.Parameter(ef.zeros(WIDTH, WIDTH)), dist.shard_batch(ef.ones(WIDTH, WIDTH))
    optimizer = ef.optim.SGD([weight], lr=1)
    for _ in range(3):
        optimizer.zero_grad()
        (weight + incoming).backward(incoming)
        incoming.mul_(2)
        optimizer.step()
    assert_same(weight.detach(), ef.full((WIDTH, WIDTH), -7.0))


@contextlib.contextmanager
def others_outside_the_library(name):
    yield
    if RANK == 0:
        (FOLDER / name).touch()
    while not (FOLDER / name).exists():
        time.sleep(0.01)


def check_one_rank_alone_may_read_and_save():
    run, plain = Run(True).train(3), Run(False).train(3)
    with others_outside_the_library("saved"):
        if RANK == 0:
            assert_same(run.everything(), plain.everything())
            assert all(type(x) is ef.Tensor for x in (run.weight.grad, *run.optimizer.state[run.weight].values()))
            ef.save([run.model.state_dict(), run.optimizer.state_dict()], FOLDER / "checkpoint.pt")
    assert elements_updated(lambda: run.train(2)) == 2 * (3 * WIDTH * WIDTH // SIZE + 3 * WIDTH)
    if RANK == SIZE - 1:
        run.weight.register_hook(lambda grad: grad.clone())
    assert_same(run.train(2).everything(), plain.train(4).everything())


def check_old_shares_are_let_go():
    run = Run(True).train(4)
    offered = len(post()._offers)
    run.train(3)
    assert 0 < len(post()._offers) == offered
    for _ in range(3):
        run.optimizer.zero_grad()
        run.backward()
    assert len(post()._offers) == offered + 2


def check_a_forked_child_has_the_weights_and_refuses_the_rest():
    expected, run = ef.digest(Run(False).train(3).model), Run(True).train(3)
    if (child := os.fork()) == 0:
        status = 1
        try:
            with raises(RuntimeError, "impossible in a forked process"):
                run.weight.grad.clone()
            status = ef.digest(run.model) != expected
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def check_the_backward_pass_goes_on_while_gradients_travel():
    """The last rank starts only once the first has been through all of the layers."""
    run, unfinished = Run(True, rows=512 * SIZE), []
    x = dist.shard_batch(run.x).requires_grad_()
    y = run.model(x)

    def reached_the_input(grad):
        unfinished.extend(_work._unfinished.queue)
        (FOLDER / "through").touch()

    if RANK == 0:
        x.register_hook(reached_the_input)
    while RANK == SIZE - 1 and not (FOLDER / "through").exists():
        time.sleep(0.01)
    y.backward(ef.ones_like(y))
    assert RANK or len(unfinished) >= 4


def check_compiling_changes_no_bit():
    def script(run):
        run.train(2).model.compile()
        return run.train(4).weight.grad

    assert_agree(script)


run_checks(globals())
