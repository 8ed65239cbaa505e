import copy
import math

import pytest

import evenflame as ef

SCHEDULES = {
    "lambda": lambda s, o: s.LambdaLR(o, lambda epoch: 1 / (1 + epoch)),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda epoch: 0.9),
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "multi_step": lambda s, o: s.MultiStepLR(o, [0, 2, 7, 7]),
    "constant": lambda s, o: s.ConstantLR(o),
    "linear": lambda s, o: s.LinearLR(o, 1.0, 0.0, 9),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.8),
    "polynomial": lambda s, o: s.PolynomialLR(o, 8, 1.5),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 5, 0.01),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 2, 0.01),
    "cyclic": lambda s, o: s.CyclicLR(o, 0.1, [1, 2], 2, 3, "triangular2"),
    "cyclic_exp": lambda s, o: s.CyclicLR(o, 0.1, 1, 3, mode="exp_range", gamma=0.9),
    "one_cycle": lambda s, o: s.OneCycleLR(o, 1, 15),
    "three_phase": lambda s, o: s.OneCycleLR(o, 1, 15, anneal_strategy="linear", three_phase=True),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o), s.ExponentialLR(o, 0.9)]),
    "sequential": lambda s, o: s.SequentialLR(o, [s.LinearLR(o), s.CosineAnnealingLR(o, 6), s.ConstantLR(o)], [3, 8]),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, cooldown=2, min_lr=0.004),
}
every_schedule = pytest.mark.parametrize("make", SCHEDULES.values(), ids=SCHEDULES)


def scheduled(t, make):
    optimizer = t.optim.SGD([{"params": t.zeros(1)}, {"params": t.zeros(1), "lr": 0.3}], lr=1.0, momentum=0.5)
    return make(t.optim.lr_scheduler, optimizer)


def history(schedule, epochs):
    seen = []
    for _ in range(epochs):
        seen += [
            *schedule.get_last_lr(),
            *(g[key] for g in schedule.optimizer.param_groups for key in ("lr", "momentum")),
        ]
        schedule.optimizer.step()
        schedule.step(*[1.0] * hasattr(schedule, "patience"))
    return seen


@pytest.mark.peers
@every_schedule
def test_matches_pytorch_and_continues_from_its_state(torch, make):
    ours, theirs = scheduled(ef, make), scheduled(torch, make)
    assert history(ours, 7) == pytest.approx(history(theirs, 7), abs=1e-12)
    ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
    assert history(ours, 7) == pytest.approx(history(theirs, 7), abs=1e-12)


@every_schedule
def test_resumes_exactly(make):
    unbroken, resumed = scheduled(ef, make), scheduled(ef, make)
    history(unbroken, 4)
    resumed.optimizer.load_state_dict(unbroken.optimizer.state_dict())
    resumed.load_state_dict(copy.deepcopy(unbroken.state_dict()))
    assert history(resumed, 10) == history(unbroken, 10)


def test_cosine_follows_its_formula_past_the_bottom():
    expected = [0.01 + 0.99 * (1 + math.cos(math.pi * epoch / 5)) / 2 for epoch in range(13)]
    assert history(scheduled(ef, SCHEDULES["cosine"]), 13)[::6] == pytest.approx(expected)


@pytest.mark.peers
@pytest.mark.parametrize("strategy", ["cos", "linear"])
def test_swalr_matches_pytorch(torch, strategy):
    ours, theirs = (scheduled(t, lambda _, o, t=t: t.optim.swa_utils.SWALR(o, 0.05, 4, strategy)) for t in (ef, torch))
    assert history(ours, 7) == pytest.approx(history(theirs, 7))


def test_averaged_model_holds_the_mean_and_remeasures_batch_norm():
    model = ef.nn.BatchNorm1d(1)
    averaged = ef.optim.swa_utils.AveragedModel(model)
    for value in (1.0, 2.0, 6.0):
        ef.nn.init.constant_(model.weight, value)
        averaged.update_parameters(model)
    ef.optim.swa_utils.update_bn(ef.arange(8.0).view(2, 4, 1), averaged)
    assert (averaged.module.weight.item(), averaged.module.running_mean.item()) == (3.0, 3.5)
    assert averaged.module.momentum == 0.1
