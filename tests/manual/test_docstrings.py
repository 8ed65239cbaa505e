"""What editors show: every example in a docstring runs as it is written, and the stubs agree with the operators."""

import ast
import doctest
import inspect
import re

import pytest

import evenflame as ef
from tests.processes import ROOT

PACKAGE = ROOT / "src" / "evenflame"
NEEDS_PEERS = re.compile(r"onnx|tensorboard|transformers")


def examples():
    """Read from the source, since operators hide from `doctest`'s search of a module."""
    for path in sorted(PACKAGE.rglob("*.py")):
        if ">>> " in (source := path.read_text()):
            nodes = list(ast.walk(ast.parse(source)))
            templates = {part for x in nodes if isinstance(x, ast.JoinedStr) for part in x.values}
            for text in nodes:
                if isinstance(text, ast.Constant) and ">>> " in str(text.value) and text not in templates:
                    marks = [pytest.mark.peers] if NEEDS_PEERS.search(text.value.partition(">>> ")[2]) else []
                    yield pytest.param(text.value, id=f"{path.relative_to(PACKAGE)}:{text.lineno}", marks=marks)
    for name in ("empty", "ones", "rand", "randn", "zeros"):
        yield pytest.param(getattr(ef, name).__doc__, id=name)


@pytest.mark.parametrize("text", list(examples()))
def test_the_example_prints_what_it_says(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"ef": ef, "nn": ef.nn, "F": ef.nn.functional}
    report = []
    with ef.random.fork_rng():
        test = doctest.DocTestParser().get_doctest(text, names, "example", None, 0)
        failed, _ = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    assert not failed, "".join(report)


def test_every_layer_and_optimizer_has_an_example_and_explains_its_arguments():
    classes = [x for home in (ef.nn, ef.optim) for x in vars(home).values() if inspect.isclass(x)]
    public = [x for x in classes if not re.search("Base$|^Uninitialized|^Optimizer$", x.__name__)]
    assert [x.__name__ for x in public if ">>> " not in x.__doc__] == []
    for cls in public:
        named = [x.name for x in inspect.signature(cls).parameters.values() if x.kind is x.POSITIONAL_OR_KEYWORD]
        missing = [
            name for name in named if name not in ("device", "dtype") and name[0] != "_" and name not in cls.__doc__
        ]
        assert not missing, cls


def test_the_stubs_have_the_operators_own_defaults():
    stub = ast.parse((PACKAGE / "_functions.pyi").read_text())
    (conv2d,) = [x for x in stub.body if getattr(x, "name", "") == "conv2d"]
    assert "stride: builtins.int | Sequence[builtins.int]=1" in ast.unparse(conv2d.args)
    for declared in (x for x in stub.body if isinstance(x, ast.FunctionDef) and not x.decorator_list):
        real = inspect.signature(getattr(ef, declared.name)).parameters
        for argument, default in zip(declared.args.args[::-1], declared.args.defaults[::-1], strict=False):
            if isinstance(default, ast.Constant):
                assert default.value == real[argument.arg].default, (declared.name, argument.arg)
