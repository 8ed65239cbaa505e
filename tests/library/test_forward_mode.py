"""Forward mode beyond single operators, which `tests/operators/test_transforms.py` covers."""

import numpy as np
import pytest

import evenflame as ef
from evenflame import func
from evenflame.autograd import forward_ad
from tests.compare import assert_matches

X, V = np.array([0.3, -1.2, 2.0]), np.array([1.0, 0.5, -2.0])


def tangent(function):
    return func.jvp(function, (ef.tensor(X),), (ef.tensor(V),))[1]


def test_dual_tensors_carry_tangents_until_their_level_ends():
    with forward_ad.dual_level():
        x = forward_ad.make_dual(ef.tensor(X), ef.tensor(V))
        with ef.no_grad():
            y = x.sin() * x
        primal, found = forward_ad.unpack_dual(y)
        assert_matches(primal, np.sin(X) * X)
        assert_matches(found, (np.cos(X) * X + np.sin(X)) * V)
        assert forward_ad.unpack_dual(primal).tangent is forward_ad.unpack_dual(y.detach()).tangent is None
    assert forward_ad.unpack_dual(y).tangent is None
    with pytest.raises(RuntimeError, match="Enter dual_level"):
        forward_ad.make_dual(y, y)


def test_tangents_follow_writes_through_views():
    def function(x):
        y = ef.zeros(2, 3, dtype=x.dtype)
        column = y[:, 1]
        y[0] = x
        y[1].copy_(x).mul_(x)
        y[0, 2] = 7
        return ef.cat([y.flatten(), column])

    assert_matches(tangent(function), np.array([V[0], V[1], 0, *(2 * X * V), V[1], 2 * X[1] * V[1]]))


def test_nested_levels_do_not_confuse_their_tangents():
    one = ef.tensor(1.0)
    assert func.jvp(lambda x: x * func.jvp(lambda y: x + y, (one,), (one,))[1], (one,), (one,))[1] == 1
    for outer in (func.jacfwd, func.jacrev):
        for inner in (func.jacfwd, func.jacrev):
            assert_matches(outer(inner(lambda x: (x**3).sum()))(ef.tensor(X)), np.diag(6 * X))


def test_the_hessian_of_each_sample_can_be_trained_on():
    scale, points = ef.tensor(2.0, dtype=ef.float64, requires_grad=True), np.stack([X, V])
    hessians = ef.vmap(func.hessian(lambda x: (scale * x).exp().sum()))(ef.tensor(points))
    assert_matches(hessians.diagonal(dim1=1, dim2=2), 4 * np.exp(2 * points))
    hessians.sum().backward()
    assert_matches(scale.grad, ((4 + 4 * points) * np.exp(2 * points)).sum())


def test_linearize_runs_the_function_once():
    calls = []

    def function(x):
        calls.append(None)
        y = x.sin()
        return y.mul_(x)

    result, push_forward = func.linearize(function, ef.tensor(X))
    assert_matches(result, np.sin(X) * X)
    for direction in (V, X):
        assert_matches(push_forward(ef.tensor(direction)), (np.cos(X) * X + np.sin(X)) * direction)
    assert len(calls) == 1


class Opaque(ef.autograd.Function):
    """A square, with a backward that autograd cannot follow."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.save_for_forward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return ef.from_numpy(2 * ctx.saved_tensors[0].detach().numpy() * grad.detach().numpy())


def with_rule(slope):
    class WithRule(Opaque):
        @staticmethod
        def jvp(ctx, tangent):
            return slope * ctx.saved_tensors[0] * tangent

    return WithRule.apply


def test_a_custom_function_uses_its_own_rule_and_never_gives_a_silent_zero():
    assert_matches(tangent(with_rule(5)), 5 * X * V)
    with pytest.raises(NotImplementedError, match="Opaque has no jvp"):
        tangent(Opaque.apply)


def test_a_missing_second_derivative_is_refused():
    def loss(x):
        return ef.nn.functional.ctc_loss(x.log_softmax(-1), ef.tensor([[1]]), [2], [1])

    for second in (func.hessian(loss), func.jacfwd(func.jacfwd(loss)), func.jacrev(func.jacfwd(loss))):
        with pytest.raises(NotImplementedError, match="second derivative"):
            second(ef.zeros(2, 1, 3))


def test_gradcheck_checks_forward_mode_and_batches():
    x = ef.tensor(X, requires_grad=True)
    options = {"check_forward_ad": True, "check_batched_forward_grad": True, "check_batched_grad": True}
    assert ef.autograd.gradcheck(with_rule(2), x, **options)
    assert ef.autograd.gradgradcheck(ef.sin, x, check_fwd_over_rev=True)
    with pytest.raises(ef.autograd.GradcheckError, match="Forward mode"):
        ef.autograd.gradcheck(with_rule(5), x, **options)


@pytest.mark.parametrize("vectorize", [False, True])
def test_jacobians_and_hessians_by_columns(vectorize):
    functional, point = ef.autograd.functional, (ef.tensor(X), ef.tensor(V[:2]))
    (by_a, by_b), _ = functional.jacobian(
        lambda a, b: (a * b.sum(), b), point, vectorize=vectorize, strategy="forward-mode"
    )
    assert_matches(by_a, np.eye(3) * V[:2].sum())
    assert_matches(by_b, np.stack([X, X], 1))
    found = functional.hessian(
        lambda x: x.sin().sum(), point[0], vectorize=vectorize, outer_jacobian_strategy="forward-mode"
    )
    assert_matches(found, np.diag(-np.sin(X)))


def test_limiting_an_embeddings_norm_leaves_its_tangent():
    def rows(weight):
        return ef.nn.functional.embedding(ef.tensor([1, 1]), weight, max_norm=1.0)

    value, tangent = ef.func.jvp(rows, (ef.tensor([[1.0, 0], [0, 4]]),), (ef.ones(2, 2),))
    assert ef.allclose(value, ef.tensor([0.0, 1])) and tangent.tolist() == [[1, 1]] * 2


def test_a_sparse_result_is_refused():
    x = ef.tensor([1.0, 2.0])
    assert ef.func.jvp(lambda x: x.to_sparse().to_dense(), (x,), (x,))[1].tolist() == [1, 2]
    with pytest.raises(NotImplementedError, match="sparse tensor's tangent"):
        ef.func.jvp(lambda x: x.to_sparse(), (x,), (x,))
