import multiprocessing
import os
import pickle

import pytest

import evenflame as ef
from tests.processes import evenflame

PROGRAM = """
import torch
import torch.multiprocessing as mp

def work(model, many, inbox, outbox):
    with torch.no_grad():
        model.bias.fill_(7)
    many[-1] += 1
    view, private = inbox.get()
    view.fill_(3), private.fill_(3)
    made = torch.zeros(2, dtype=torch.float64).share_memory_()
    outbox.put(made)
    inbox.get()
    outbox.put(made.clone())

if __name__ == "__main__":
    for method in ("spawn", "forkserver"):
        context, model = mp.get_context(method), torch.nn.Linear(1, 1).share_memory()
        many, inbox, outbox = [torch.zeros(1).share_memory_() for _ in range(1200)], context.Queue(), context.Queue()
        worker = context.Process(target=work, args=(model, many, inbox, outbox), daemon=True)
        worker.start()
        sheet, private = torch.zeros(2, 2).share_memory_(), torch.zeros(1)
        inbox.put((sheet[:, 1], private))
        made = outbox.get(timeout=100).fill_(5)
        inbox.put(None)
        assert outbox.get(timeout=100).tolist() == [5, 5]
        worker.join()
        assert model.bias.item() == 7 and torch.cat(many[-2:]).tolist() == [0, 1]
        assert sheet.tolist() == [[0, 3], [0, 3]] and private.item() == 0
"""


def test_children_that_are_not_forked_share_memory(tmp_path):
    (script := tmp_path / "program.py").write_text(PROGRAM)
    evenflame("run", script)


def test_a_pipe_carries_the_memory_and_a_pickle_the_values():
    x = ef.zeros(3).share_memory_()
    ours, theirs = multiprocessing.Pipe()
    ours.send(x[1:])
    theirs.recv().fill_(1)
    pickle.loads(pickle.dumps(x)).fill_(2)
    assert x.tolist() == [0, 1, 1]


def test_shared_tensors_hold_few_descriptors_and_give_them_back():
    before = len(os.listdir("/proc/self/fd"))
    many = [ef.full((3,), at).share_memory_() for at in range(500)]
    assert len(os.listdir("/proc/self/fd")) < before + 100
    assert [x[2].item() for x in many] == list(range(500))
    del many
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_sender_that_has_ended_is_named():
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(ef.ones(1).share_memory_()))
    child.start()
    child.join()
    with pytest.raises(RuntimeError, match="process that sent it has ended"):
        ours.recv()
