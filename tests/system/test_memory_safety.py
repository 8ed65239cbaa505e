import signal

import numpy as np
import pytest

import evenflame as ef
from evenflame._codegen.targets import supported_targets
from tests.processes import ROOT, output_of, python

PAST_31_BITS = 2**31 + 37


@pytest.mark.parametrize(("side", "offset"), [("after", 12), ("before", -1)])
def test_guard_pages_catch_a_stray_read(side, offset):
    source = f"import ctypes, evenflame; x = evenflame.ones(3); ctypes.string_at(x.data_ptr() + {offset}, 1)"
    python("-c", source, status=-signal.SIGSEGV, EVENFLAME_GUARD_PAGES=side)


@pytest.mark.parametrize("side", ["before", "after"])
def test_the_operator_table_stays_inside_its_buffers(side):
    test = "tests/operators/test_same_bits.py::test_layout_and_grad_mode_change_no_bit"
    settings = {"EVENFLAME_GUARD_PAGES": side, "EVENFLAME_NUM_THREADS": 1, "EVENFLAME_ISA": supported_targets()[0].name}
    python("-m", "pytest", "-qx", "-p", "no:cacheprovider", test, cwd=ROOT, **settings)


def test_indices_reach_past_31_bits():
    # In a process of its own, which gives the memory back.
    source = f"""
        x = ef.zeros({PAST_31_BITS}, dtype=ef.uint8)
        x[-2] = 5
        x.add_(1)
        x.index_put_([ef.tensor([2**31 + 1])], ef.tensor(3, dtype=ef.uint8))
        print(x.sum().item(), x.argmax().item(), x[ef.tensor([-2, 2**31 + 1])].tolist(), x[1 :: 2**31].clone().tolist())
    """
    assert output_of(source) == f"{PAST_31_BITS + 7} {PAST_31_BITS - 2} [6, 3] [1, 3]"


def test_products_and_convolutions_take_strides_past_31_bits():
    source = """
        rows = ef.empty(2**31 + 64).as_strided((2, 40), (2**31, 1))  # Untouched pages cost nothing.
        rows.copy_(ef.randn(2, 40))
        weight, F = ef.randn(3, 2, 3), ef.nn.functional
        for work in (
            lambda x: x @ x.t(),
            lambda x: x.t() @ x,
            lambda x: F.conv1d(x, weight),
            lambda x: F.max_pool1d(x, 2),
            lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None]),
            lambda x: (x.softmax(0), x.sum(0), x.t().contiguous(), x.sort(0)[0], x.cumsum(0), x.t().exp()),
        ):
            assert ef.digest(work(rows)) == ef.digest(work(rows.clone()))
    """
    output_of(source)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.as_strided((7,), (1,)),
        lambda x: x.as_strided((2,), (1,), 5),
        lambda x: x.as_strided((2,), (-1,), 3),
        lambda x: x.as_strided((2,), (1,), -1),
        lambda x: x.as_strided((3, 3), (2**63, 2**63)),
        lambda x: x.as_strided_((2,), (6,)),
        lambda x: ef.empty(0).set_(ef.from_numpy(x.numpy()).untyped_storage(), 4, (3,), (1,)),
        lambda x: ef.empty(0).set_(x.untyped_storage(), -1, (3,), (1,)),
    ],
)
def test_a_window_outside_its_storage_is_refused(call):
    with pytest.raises(RuntimeError):
        call(ef.ones(6))


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(1),
        lambda x: x[1:].zero_(),
        lambda x: ef.mul(ef.ones(2, 2), 2, out=x),
        lambda x: x.index_put_([ef.tensor([0])], ef.ones(2)),
        lambda x: x.data.normal_(),
        lambda x: x.untyped_storage().__setitem__(0, 1),
        lambda x: ef.nn.functional.batch_norm(ef.ones(3, 2), x[0], x[1], training=True),
    ],
)
def test_read_only_memory_is_read_and_never_written(write):
    x = ef.from_numpy(np.frombuffer(np.ones(4, np.float32).tobytes(), np.float32).reshape(2, 2))
    with pytest.raises(RuntimeError, match="read-only"):
        write(x)
    assert (x @ x).tolist() == [[2, 2], [2, 2]]


def test_misaligned_memory_gives_the_same_bits():
    aligned = ef.randn(70, 70)
    odd = ef.from_numpy(np.zeros(70 * 70 * 4 + 1, np.uint8)[1:].view(np.float32).reshape(70, 70)).copy_(aligned)
    for work in (lambda x: x @ x, ef.exp, ef.sum, lambda x: x.softmax(0), lambda x: x.t().contiguous(), ef.sort):
        assert ef.digest(work(odd)) == ef.digest(work(aligned))
