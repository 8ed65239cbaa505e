import numpy as np

from tests.table.case import Case, floats

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def weight_inputs(kind, features, hidden, num_layers=1, bias=True, bidirectional=False, proj_size=0, **unused):
    sums, width, directions = GATES[kind] * hidden, proj_size or hidden, 1 + bidirectional
    shapes = []
    for depth in range(num_layers):
        own = [(sums, directions * width if depth else features), (sums, width)]
        shapes += (own + [(sums,)] * (2 * bias) + [(proj_size, hidden)] * bool(proj_size)) * directions
    return [floats(*shape, scale=0.5 / np.sqrt(hidden)) for shape in shapes]


def holding(module, weights):
    for name, weight in zip(list(module.state_dict()), weights, strict=True):
        delattr(module, name)
        setattr(module, name, weight)
    return module


def layer(label, kind, shape, hidden, lengths=None, flags=None, **options):
    """Inputs and results have the batch first."""
    batch, _, features = shape
    count = options.get("num_layers", 1) * (1 + options.get("bidirectional", False))
    widths = [options.get("proj_size") or hidden, hidden][: 2 if kind == "LSTM" else 1]

    def run(t, x, *tensors):
        module = holding(getattr(t.nn, kind)(features, hidden, batch_first=True, **options), tensors[len(widths) :])
        states = tuple(state.transpose(0, 1) for state in tensors[: len(widths)])
        if lengths:
            x = t.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        output, last = module(x, states if kind == "LSTM" else states[0])
        if lengths:
            output, _ = t.nn.utils.rnn.pad_packed_sequence(output, batch_first=True)
        return [x.contiguous() for x in (output, *(x.transpose(0, 1) for x in (last if kind == "LSTM" else [last])))]

    inputs = [floats(*shape), *(floats(batch, count, width, scale=0.5) for width in widths)]
    flags = {"batch": 0 if lengths else len(inputs), "meta": not lengths, **(flags or {})}
    return Case(f"{kind.lower()}-{label}", run, *inputs, *weight_inputs(kind, features, hidden, **options), **flags)


def cell(kind, hidden=5):
    def run(t, x, h, c, *weights):
        module = holding(getattr(t.nn, f"{kind}Cell")(3, hidden), weights)
        return module(x, module(x, (h, c) if kind == "LSTM" else h * c))

    states = floats(4, hidden), floats(4, hidden)
    return Case(f"{kind.lower()}_cell-twice", run, floats(4, 3), *states, *weight_inputs(kind, 3, hidden), batch=3)


def padding(t, *sequences):
    rnn = t.nn.utils.rnn
    packed = rnn.pack_sequence(sequences, enforce_sorted=False)
    return (
        rnn.pad_sequence(sequences, padding_value=7),
        rnn.pad_sequence(sequences, batch_first=True, padding_side="left"),
        *packed,
        *rnn.pad_packed_sequence(packed, padding_value=-1, total_length=6),
        *rnn.unpack_sequence(packed),
    )


FIRST_ORDER = {"grad": 1}

CASES = [
    *(layer("two_way_stack", kind, (3, 4, 3), 5, num_layers=2, bidirectional=True) for kind in GATES),
    *(layer("packed", kind, (4, 5, 3), 5, [2, 5, 1, 4], bidirectional=True) for kind in GATES),
    *map(cell, GATES),
    layer("relu_without_bias", "RNN", (3, 4, 3), 5, nonlinearity="relu", bias=False),
    layer("projected", "LSTM", (3, 4, 3), 7, [4, 1, 3], num_layers=2, bidirectional=True, proj_size=4),
    layer("several_blocks_and_tiles", "LSTM", (14, 3, 9), 270, flags=FIRST_ORDER),
    layer("several_bands", "GRU", (98, 17, 3), 23, flags=FIRST_ORDER),
    layer("dropout", "GRU", (3, 4, 3), 5, num_layers=3, dropout=0.4, flags={"like_torch": False, "batch": 0}),
    Case("pad_sequence-and_packing", padding, floats(2, 3), floats(4, 3), floats(3, 3), meta=False),
]
