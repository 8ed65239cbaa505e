"""ModuleInfo, PyTorch's database of layers and their sample inputs, as entries that `measure` takes."""

import functools
import itertools
from typing import Any, NamedTuple

import torch

import evenflame as ef
from tests.opinfo.measure import answer, outputs_and_gradients
from tests.opinfo.translate import leaves, mapped, passed


class Layer(NamedTuple):
    name: str
    info: Any
    through_files: bool
    """Whether our layer is PyTorch's, saved whole and loaded, and PyTorch's is ours."""

    @property
    def full_name(self):
        return f"{self.name}.saved" if self.through_files else self.name

    def supported_dtypes(self, device):
        return self.info.supported_dtypes(device)

    def calls(self, dtype):
        for training in (False, True)[: 1 + self.info.train_and_eval_differ]:
            inputs = self.info.module_inputs_func(self.info, "cpu", dtype, requires_grad=True, training=training)
            for sample in itertools.islice(inputs, 0, None, 3 if self.through_files else 1):
                if sample.forward_input is not None:
                    made, called = ((x.args, x.kwargs) for x in (sample.constructor_input, sample.forward_input))
                    (module := self.info.module_cls(*made[0], **made[1])).to(dtype).train(training)
                    if self.info.is_lazy:
                        module(*called[0], **called[1])
                    yield made, dtype, training, dict(module.state_dict()), called

    def _built(self, t, made, dtype, training, state):
        module = functools.reduce(getattr, self.name.split("."), t)(*made[0], **made[1]).to(dtype).train(training)
        module.load_state_dict(state)
        return module

    def ask(self, t, call):
        *recipe, (arguments, keywords) = call
        with torch.random.fork_rng():  # Only a draw in the forward pass makes its values unpredictable.
            if self.through_files:
                other = ef if t is torch else torch
                module = passed(other, t, self._built(other, *passed(t, other, mapped(_detached, recipe))))
            else:
                module = self._built(t, *recipe)
        inputs = [x for x in leaves([arguments, keywords]) if isinstance(x, t.Tensor) and x.requires_grad]
        result = module(*arguments, **keywords)
        parameters = [x for x in module.parameters() if x.requires_grad]
        state = [answer(t, x) for item in module.state_dict().items() for x in item]
        return outputs_and_gradients(t, result, [*inputs, *parameters]) | {"state": state}


def _detached(x):
    return x.detach() if isinstance(x, (torch.Tensor, ef.Tensor)) else x


@functools.cache
def entries():
    from torch.testing._internal.common_modules import module_db

    layers = [Layer(info.name, info, through_files) for info in module_db for through_files in (False, True)]
    return {layer.full_name: layer for layer in layers}
