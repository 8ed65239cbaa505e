import numpy as np
import pytest

import evenflame as ef
from evenflame import func
from tests.compare import assert_matches

X = np.array([[0.3, -1.2, 2.0], [1.5, 0.1, -0.7]])


def test_gradients_of_each_sample_equal_those_of_its_own_backward_pass():
    ef.manual_seed(0)
    model, x = ef.nn.Linear(3, 2), ef.tensor(X).float()
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    gradient = func.grad(lambda weights, sample: func.functional_call(model, weights, sample).square().sum())
    found = ef.vmap(gradient, in_dims=(None, 0))(weights, x)
    model(x[1]).square().sum().backward()
    assert ef.equal(found["weight"][1], model.weight.grad)
    assert not found["weight"].requires_grad


def test_derivatives_nest():
    x = ef.tensor(X[0])
    assert_matches(ef.vmap(func.grad(func.grad(ef.sin)))(x), -np.sin(X[0]))
    assert_matches(
        func.hessian(lambda x: x.sum() * x.exp().sum())(x),
        np.add.outer(*[np.exp(X[0])] * 2) + np.diag(X[0].sum() * np.exp(X[0])),
    )
    assert_matches(
        func.jvp(lambda a, b: a.sin() * b, (x, x), (x, 2 * x))[1], X[0] ** 2 * np.cos(X[0]) + 2 * X[0] * np.sin(X[0])
    )


def test_a_gradient_keeps_its_history_in_what_the_function_closes_over():
    scale = ef.tensor(3.0, requires_grad=True)
    func.grad(lambda x: scale * x * x)(ef.tensor(2.0)).backward()
    assert scale.grad.item() == 4


def test_jacobians_follow_the_outputs_and_then_the_arguments():
    a, b = ef.tensor(X), ef.tensor(X[0])
    (of_product, of_total), aux = func.jacrev(lambda a, b: ((a @ b, b.sum()), "aux"), (0, 1), has_aux=True)(a, b)
    assert_matches(of_product[1], X)
    assert_matches(of_total[0], np.zeros((2, 3)))
    assert aux == "aux"


def test_vmap_places_dimensions_and_guards_randomness():
    x = ef.tensor(X)
    assert_matches(ef.vmap(ef.cumsum, (1, None), 1)(x, 0), X.cumsum(0))
    assert ef.equal(*ef.vmap(ef.rand_like, randomness="same")(x))
    assert not ef.equal(*ef.vmap(ef.rand_like, randomness="different")(x))
    with pytest.raises(RuntimeError, match="draws random numbers"):
        ef.vmap(ef.rand_like)(x)
    with pytest.raises(ValueError, match="one size"):
        ef.vmap(ef.add)(x, x.T)


def derivatives_at_a_point(t, create_graph):
    functional, options = t.autograd.functional, {"create_graph": create_graph}
    point = a, b = t.tensor(X, requires_grad=True), t.tensor(X[0], requires_grad=True)
    v = a.detach() + 1, b.detach() * 2

    def pair(a, b):
        return a.sin() @ b, b.exp().sum()

    def total(a, b):
        return (a @ b).square().sum()

    return [
        functional.jacobian(pair, point, **options),
        functional.jacobian(t.sin, b, **options),
        functional.hessian(total, point, **options),
        functional.vjp(pair, point, (v[0][:, 0], v[1][0]), **options),
        functional.jvp(pair, point, v, **options),
        functional.vhp(total, point, v, **options),
        functional.hvp(total, point, v, **options),
        functional.hvp(t.sin, b[0], **options),
        t.autograd.grad(a.sin() @ b, point, v[0].T, is_grads_batched=True, **options),
    ]


def assert_trees_match(actual, expected):
    assert isinstance(actual, tuple) == isinstance(expected, tuple)
    if isinstance(expected, (tuple, list)):
        for pair in zip(actual, expected, strict=True):
            assert_trees_match(*pair)
    else:
        assert_matches(actual, expected.detach().numpy())
        assert actual.requires_grad == expected.requires_grad or not expected.any()


@pytest.mark.peers
@pytest.mark.parametrize("create_graph", [False, True])
def test_derivatives_at_a_point_are_pytorchs(torch, create_graph):
    assert_trees_match(derivatives_at_a_point(ef, create_graph), derivatives_at_a_point(torch, create_graph))


def test_derivatives_at_a_point_can_be_checked_and_refuse_misuse():
    functional, x = ef.autograd.functional, ef.tensor(X[0], requires_grad=True)
    assert ef.autograd.gradcheck(lambda x: functional.jacobian(ef.sin, x, True), x, check_batched_grad=True)
    with ef.no_grad():
        assert_matches(functional.hessian(ef.sum, x), np.zeros((3, 3)))
    with pytest.raises(RuntimeError, match="strict=True"):
        functional.hessian(ef.sum, x, strict=True)
    with pytest.raises(RuntimeError, match="v must have the shapes"):
        functional.jvp(ef.sin, x, x[:2])
    with pytest.raises(RuntimeError, match="one non-empty first dimension"):
        ef.autograd.grad(x.sum(), x, is_grads_batched=True)
