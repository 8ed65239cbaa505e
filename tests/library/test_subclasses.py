"""Subclasses of Tensor, in programs of their own."""

from tests.processes import output_of


def test_results_keep_the_class_and_gradients_flow():
    source = """
        import copy, pickle
        from evenflame import nn

        class Tagged(ef.Tensor): pass
        class Finer(Tagged): pass

        leaf = ef.tensor([[1.0, 2.0]], requires_grad=True)
        x, plain, layer = leaf.as_subclass(Tagged), ef.ones(1, 2), nn.Linear(2, 2)
        kept = [x + 1, plain * x, plain.mul(x), ef.cat([plain, x]), x[0], x.T, x.max(1).values, layer(x), *x]
        kept += [nn.functional.max_pool1d_with_indices(x, 2)[0], copy.deepcopy(x.detach()), Tagged([1.0])]
        kept += [nn.Conv1d(1, 1, 1)(x), nn.ConvTranspose1d(1, 1, 1)(x), nn.MaxPool1d(2)(x), nn.AvgPool1d(2)(x)]
        kept.append(pickle.loads(pickle.dumps(x)))
        assert {type(y) for y in kept} == {Tagged}, kept
        assert type(x + Finer([1.0])) is Finer and type(plain + layer.weight) is ef.Tensor
        (x * x).sum().backward()
        print(type(leaf.grad).__name__, leaf.grad.tolist())
    """
    assert output_of(source) == "Tensor [[2.0, 4.0]]"


def test_an_override_sees_each_outermost_call_once():
    source = """
        from evenflame import mean
        from evenflame.nn import functional as F
        seen, handled = [], {mean: lambda x: "handled"}

        class Logged(ef.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                seen.append(func.__name__)
                if func in handled:
                    return handled[func](*args)
                return super().__torch_function__(func, types, args, kwargs)

        x = ef.ones(2, 2).as_subclass(Logged)
        F.normalize(ef.add(ef.ones(2), other=x) - 1, dim=0)
        print(mean(x), *seen)
    """
    assert output_of(source) == "handled add __sub__ normalize mean"
