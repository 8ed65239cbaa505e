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
