import pytest

import evenflame as ef

OPTIONS = {
    "SGD": {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
    "Adam": {"amsgrad": True, "weight_decay": 0.1},
    "AdamW": {"maximize": True},
    "RMSprop": {"momentum": 0.5, "centered": True},
    **{name: {} for name in ("Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "Rprop")},
}


def trained(name, start, differentiable=True, **options):
    parameter = start.clone() if differentiable else start.detach().clone().requires_grad_()
    optimizer = getattr(ef.optim, name)([parameter], differentiable=differentiable, **{**OPTIONS[name], **options})
    for _ in range(3):
        parameter.grad = parameter.clone().sin() if differentiable else parameter.detach().sin()
        optimizer.step()
    return parameter


def leaf(value):
    return ef.tensor(value, dtype=ef.float64, requires_grad=True)


@pytest.mark.parametrize("name", OPTIONS)
def test_steps_are_the_usual_ones_and_have_their_derivatives(name):
    start = leaf([0.4, -1.3])
    assert ef.allclose(trained(name, start, lr=0.1), trained(name, start, False, lr=0.1), 1e-12, 0)
    assert ef.autograd.gradcheck(lambda x: trained(name, x, lr=0.1), [start])


def test_settings_get_gradients_or_are_refused():
    start = leaf([0.4, -1.3])

    def adam(lr, decay, *betas):
        return trained("Adam", start, lr=lr, weight_decay=decay, betas=betas)

    assert ef.autograd.gradcheck(adam, [leaf(x) for x in (0.1, 0.2, 0.8, 0.9)])
    assert ef.autograd.gradcheck(lambda lr, mu: trained("SGD", start, lr=lr, momentum=mu), [leaf(0.1), leaf(0.5)])
    with pytest.raises(NotImplementedError, match="with respect to its lr"):
        trained("Rprop", start, lr=leaf(0.1))
