"""The profiler, the counter of operations and the benchmark timer. No test here depends on how long anything takes."""

import gzip
import itertools
import json
import threading

import pytest

import evenflame as ef
from evenflame import nn
from evenflame.profiler import profile, record_function, schedule, tensorboard_trace_handler
from evenflame.utils.benchmark import Compare, Measurement, TaskSpec, Timer
from evenflame.utils.flop_counter import FlopCounterMode


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))


def test_a_training_step_is_a_tree_of_events_whose_own_times_add_up():
    model, x = mlp(), ef.ones(5, 8)
    optimizer = ef.optim.SGD(model.parameters())
    with profile(with_flops=True, profile_memory=True, with_stack=True) as run:
        for _ in range(2):
            with record_function("step"):
                (2 * model(x)).sum().backward()
                optimizer.step()
    step = run.events()[0]
    names = [event.name for event in step.cpu_children]
    assert names[:5] == ["aten::linear", "aten::relu", "aten::linear", "aten::mul", "aten::sum"]
    assert "autograd::engine::evaluate_function: ReluBackward0" in names and names[-1] == "Optimizer.step#SGD.step"
    first = step.cpu_children[0]
    assert (first.input_shapes, first.cpu_memory_usage) == ([[5, 8], [16, 8], [16]], 5 * 16 * 4)
    assert __file__ in first.stack[0]
    assert all(event.self_cpu_time_total >= 0 for event in run.events())
    rows = {row.key: row for row in run.key_averages()}
    assert (rows["step"].count, rows["aten::linear"].count) == (2, 4)
    assert run.events().self_cpu_time_total == pytest.approx(rows["step"].cpu_time_total)
    assert run.events().total_average().flops == 2 * 2 * 5 * (2 * 8 * 16 + 3 * 16 * 4)
    table = run.key_averages().table(sort_by="cpu_time_total", row_limit=2).splitlines()
    assert table[3].startswith("step ") and len(table) == 7 and "Self CPU Mem" in table[1]


def test_compiled_code_shows_its_nodes_and_goes_on_replaying():
    model, x = mlp(), ef.ones(5, 8)

    @ef.compile
    def predict(x):
        with record_function("inside"):
            return model(x)

    with ef.no_grad():
        for _ in range(6):
            predict(x)
        with profile() as run:
            assert ef.equal(predict(x), model(x))
    names = [event.name for event in run.events()]
    assert sum(name.startswith("compiled::linear") for name in names) >= 2
    assert names.count("aten::relu") == 1 and "inside" not in names


def test_a_schedule_chooses_the_steps_and_each_cycle_is_written(tmp_path):
    plan = schedule(skip_first=1, wait=1, warmup=1, active=2, repeat=2)
    with profile(schedule=plan, on_trace_ready=tensorboard_trace_handler(tmp_path, "one", use_gzip=True)) as run:
        run.add_metadata("note", 'a "word"')
        for _ in range(14):
            ef.ones(1)
            run.step()
    traces = [json.loads(gzip.decompress(path.read_bytes())) for path in sorted(tmp_path.iterdir())]
    assert [[event["name"] for event in trace["traceEvents"]] for trace in traces] == [
        [f"ProfilerStep#{first}", "aten::ones", f"ProfilerStep#{first + 1}", "aten::ones"] for first in (3, 7)
    ]
    assert [(row.key, row.count) for row in run.key_averages()] == [("ProfilerStep*", 2), ("aten::ones", 2)]
    assert traces[0]["note"] == 'a "word"'


def test_a_profile_sees_only_its_thread_and_survives_errors(tmp_path):
    with pytest.raises(RuntimeError, match="multiplied"), profile(with_stack=True) as run:
        other = threading.Thread(target=ef.zeros, args=(1,))
        other.start()
        other.join()
        with pytest.raises(RuntimeError, match="already running"):
            profile().start()
        ef.ones(2, 3).mm(ef.ones(2, 3))
    ef.zeros(1)
    assert [event.name for event in run.events() if not event.cpu_parent] == ["aten::ones"] * 2 + ["aten::mm"]
    run.export_stacks(tmp_path / "stacks")
    assert "survives_errors;aten::mm " in (tmp_path / "stacks").read_text()


@pytest.mark.parametrize("how", ["eager", "meta", "compiled"])
def test_operations_are_counted_by_module_in_both_passes(how):
    with ef.device("meta" if how == "meta" else "cpu"):
        model = nn.Sequential(nn.Conv2d(4, 6, 3, groups=2), nn.Flatten(), nn.Sequential(nn.Linear(54, 7)))
        x = ef.ones(2, 4, 5, 5)
    with FlopCounterMode(display=False) as counter:
        (ef.compile(lambda x: model(x)) if how == "compiled" else model)(x).sum().backward()
    convolution, linear = 2 * (2 * 6 * 9) * (2 * 9), 2 * 2 * 54 * 7
    counts = counter.get_flop_counts()
    assert counts["Sequential.0"] == {"aten.convolution": convolution, "aten.convolution_backward": convolution}
    assert counts["Sequential.2.0"] == counts["Sequential.2"] == {"aten.addmm": linear, "aten.mm": 2 * linear}
    assert counter.get_total_flops() == 2 * convolution + 3 * linear
    assert "Sequential.2" in counter.get_table() and "Sequential.2.0" not in counter.get_table()


def flops_of(t, build, *shapes):
    from_module, inputs = build(t), [t.ones(shape, requires_grad=True) for shape in shapes]
    with t.utils.flop_counter.FlopCounterMode(display=False) as counter:
        result = from_module(*inputs)
        (result[0] if isinstance(result, tuple) else result).sum().backward()
    return counter.get_total_flops()


def test_attention_recurrent_layers_and_exported_programs_are_counted():
    attention = flops_of(ef, lambda t: nn.functional.scaled_dot_product_attention, *[(2, 3, 5, 8)] * 3)
    assert attention == 2 * (2 * 3 * 5 * 5) * 8 * (2 + 5)
    assert flops_of(ef, lambda t: nn.LSTM(3, 4), (5, 2, 3)) == 3 * 2 * (5 * 2) * (16 * 3 + 16 * 4)
    program = ef.export.export(mlp(), (ef.ones(5, 8),))
    with FlopCounterMode(display=False) as counter:
        program(ef.ones(5, 8))
    assert counter.get_total_flops() == 2 * 5 * (8 * 16 + 16 * 4)


@pytest.mark.peers
@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (lambda t: t.nn.Conv2d(4, 6, 3, stride=2, padding=1), [(2, 4, 9, 9)]),
        (lambda t: t.nn.ConvTranspose1d(4, 6, 3, stride=2), [(2, 4, 9)]),
        (lambda t: t.nn.Linear(4, 6), [(2, 3, 4)]),
        (lambda t: t.matmul, [(2, 3, 4), (2, 4, 5)]),
    ],
)
def test_counts_match_pytorchs(build, shapes):
    import torch.utils.flop_counter

    assert flops_of(ef, build, *shapes) == flops_of(torch, build, *shapes)


def test_a_timer_warms_up_sets_the_threads_and_divides_by_the_runs():
    ticks, seen, before = itertools.count(), [], ef.get_num_threads()
    timer = Timer("seen.append(torch.get_num_threads())", globals={"seen": seen}, timer=ticks.__next__, num_threads=3)
    assert timer.timeit(4).mean == 0.25 and seen == [3] * 6 and ef.get_num_threads() == before
    assert timer.blocked_autorange(min_run_time=5).times == [1] * 5
    assert len(timer.adaptive_autorange().times) == 4


def test_measurements_merge_and_compare():
    def measured(row, column, *times):
        return Measurement(2, list(times), TaskSpec("pass", "", label="dot", sub_label=row, description=column))

    results = [measured("small", "mul", 2e-3), measured("small", "mul", 4e-3, 9e-3), measured("small", "bmm", 6e-3)]
    merged = Measurement.merge(results)[0]
    assert (merged.median, merged.iqr, merged.has_warnings) == (2e-3, pytest.approx(1.75e-3), True)
    table = Compare([*results, measured("large", "bmm", 1)])
    assert [line.split() for line in str(table).splitlines() if "---" not in line] == [
        ["dot"],
        ["threads", "mul", "bmm"],
        ["small", "1", "2.0", "3.0"],
        ["large", "1", "500.0"],
        ["Times", "are", "in", "ms."],
    ]
    table.colorize(rowwise=True)
    assert " \033[92m2.0\033[0m " in str(table) and "\033[92m3.0" not in str(table)
