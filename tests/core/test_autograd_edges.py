"""Hooks on nodes, gradient edges, and what autograd keeps on tensors."""

import pytest

import evenflame as ef
from evenflame import nn
from evenflame.autograd import graph


def leaves(count):
    return [ef.ones(2, requires_grad=True) for _ in range(count)]


def test_an_accumulators_hooks_run_around_the_accumulation():
    (x,), calls = leaves(1), []
    node = graph.get_gradient_edge(x).node
    x.register_hook(lambda grad: calls.append("tensor"))
    node.register_prehook(lambda grads: calls.append("before") or (grads[0] / 2,))
    x.register_post_accumulate_grad_hook(lambda _: calls.append("accumulated"))
    node.register_hook(lambda inputs, outputs: calls.append((inputs, outputs[0].tolist())))
    for _ in range(2):
        (x * 4).sum().backward()
    assert x.grad.tolist() == [4, 4]
    assert calls == ["tensor", "before", "accumulated", ((), [2, 2])] * 2
    assert ef.autograd.grad((x * 4).sum(), x)[0].tolist() == [4, 4]


def test_a_nodes_hook_sees_gradients_in_the_shapes_of_the_inputs():
    (x,), shapes = leaves(1), []
    y = x + ef.ones(3, 2)
    y.grad_fn.register_hook(lambda inputs, _: shapes.extend(None if g is None else g.shape for g in inputs))
    y.sum().backward()
    assert shapes == [(2,), None]


@pytest.mark.parametrize("returned", [(), ef.ones(2), (ef.ones(3),), (1.0,)])
def test_a_hook_that_returns_something_else_is_refused(returned):
    y = leaves(1)[0] * 2
    y.grad_fn.register_prehook(lambda _: returned)
    with pytest.raises((RuntimeError, TypeError), match="hook"):
        y.sum().backward()


def test_an_edge_stands_for_the_values_before_a_write():
    (x,) = leaves(1)
    y = x * 2
    edge = graph.get_gradient_edge(y)
    loss = y.mul_(5).sum()
    assert ef.autograd.grad(loss, edge, retain_graph=True)[0].tolist() == [5, 5]
    assert ef.autograd.grad(edge, {"x": x}, ef.ones(2), retain_graph=True)["x"].tolist() == [2, 2]
    ef.autograd.backward(graph.get_gradient_edge(loss), inputs=[graph.get_gradient_edge(x)])
    assert x.grad.tolist() == [10, 10]


def test_a_multi_grad_hook_waits_only_for_gradients_that_will_come():
    (a, b, unused), calls = leaves(3), []
    c = a * 3
    handle = graph.register_multi_grad_hook(
        [a, b, c, unused], lambda grads: calls.append([None if x is None else x[0].item() for x in grads])
    )
    graph.register_multi_grad_hook([a, b], lambda grad: calls.append("any"), mode="any")
    (c + b * 2).sum().backward(retain_graph=True)
    (c + b).sum().backward(inputs=[b])
    handle.remove()
    b.sum().backward()
    assert [x for x in calls if x != "any"] == [[3, 2, 1, None], [None, 1, None, None]]
    assert calls.count("any") == 3


def test_a_multi_grad_hook_runs_although_a_node_gives_none():
    class Blocking(ef.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: None)

    (a, b), calls = leaves(2), []
    graph.register_multi_grad_hook([a, b], lambda grads: calls.append([x is None for x in grads]))
    (Blocking.apply(a) + b).sum().backward()
    assert calls == [[True, False]]


def test_autograd_keeps_nothing_in_a_tensors_dict():
    layer = nn.Linear(2, 2)
    layer.weight.register_hook(lambda grad: None)
    layer.weight.register_post_accumulate_grad_hook(lambda _: None)
    first, second = layer(ef.ones(2)).unbind()
    second.retain_grad()
    (first + second).backward()
    assert not vars(layer.weight) and not vars(second) and second.grad.item() == 1


def test_views_retain_the_gradient_of_their_latest_values():
    whole = leaves(1)[0] * 1
    left, right = whole[:], whole[:]
    left.retain_grad(), right.retain_grad()
    left.mul_(3)
    (left + 2 * right).sum().backward()
    assert (left.grad.tolist(), right.grad.tolist()) == ([1, 1], [2, 2])


@pytest.mark.parametrize("write", [lambda x: x.add_(1), lambda x: x.copy_(ef.ones(2)), lambda x: x.cumsum_(0)])
def test_a_view_older_than_its_leafs_need_for_grad_cannot_change_it(write):
    leaf = ef.zeros(3)
    window = leaf[:2]
    leaf.requires_grad_()
    with pytest.raises(RuntimeError, match="view of a leaf"):
        write(window)
    with ef.no_grad():
        write(window)


def test_a_pack_hook_may_not_write_to_its_tensor():
    with graph.saved_tensors_hooks(lambda x: x.mul_(2), lambda x: x), pytest.raises(RuntimeError, match="pack hook"):
        leaves(1)[0].exp()


def test_saved_tensors_may_be_overwritten_where_that_is_allowed():
    (x,) = leaves(1)
    with graph.allow_mutation_on_saved_tensors():
        y = x * 3
        loss = (y * y).sum()
        y.zero_()
        loss.backward()
    assert x.grad.tolist() == [18, 18]


def test_increment_version_makes_saved_values_stale():
    y = leaves(1)[0].exp()
    graph.increment_version(y)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_saved_tensors_hooks_can_be_forbidden():
    with graph.disable_saved_tensors_hooks("not here"), pytest.raises(RuntimeError, match="not here"):
        graph.save_on_cpu().__enter__()


def test_a_queued_callback_runs_after_every_leaf_has_its_gradient():
    (a, b), seen = leaves(2), []
    total = (a + b).sum()
    total.register_hook(lambda _: ef.autograd.Variable._execution_engine.queue_callback(lambda: seen.append(b.grad)))
    total.backward()
    assert seen[0].tolist() == [1, 1]
