import pytest

import evenflame as ef
from evenflame.autograd import Function, GradcheckError, gradcheck, gradgradcheck


class SquareWithoutConjugate(Function):
    @staticmethod
    def forward(ctx, z):
        ctx.save_for_backward(z)
        return z * z

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad * ctx.saved_tensors[0]


def test_complex_inputs_are_moved_along_both_axes():
    z, x = ef.randn(3, dtype=ef.cdouble, requires_grad=True), ef.randn(3, dtype=ef.double, requires_grad=True)

    def mixed(z, x):
        return z * z.conj() * z + x, z.abs() * x

    assert gradcheck(mixed, (z, x), check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(mixed, (z, x))
    assert gradcheck(SquareWithoutConjugate.apply, x)
    with pytest.raises(GradcheckError):
        gradcheck(SquareWithoutConjugate.apply, z)


@pytest.mark.parametrize("layout", [ef.sparse_coo, ef.sparse_csr])
def test_sparse_inputs_are_checked_at_their_entries(layout):
    dense = ef.tensor([[1.0, 0], [-2, 3]], dtype=ef.double)
    sparse = dense.to_sparse(layout=layout).requires_grad_()
    assert gradcheck(lambda x: (x @ dense).sin(), sparse, masked=True)
    assert not gradcheck(lambda x: (x @ dense) * (x.detach() @ dense), sparse, masked=True, raise_exception=False)
    with pytest.raises(NotImplementedError, match="masked=True"):
        gradcheck(lambda x: x @ dense, sparse)
