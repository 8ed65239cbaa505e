"""A run that stops, and continues in another process with other threads and another target, ends the same."""

import os
import platform
import subprocess
import sys

import evenflame as ef
from evenflame import nn


def build(seed):
    ef.manual_seed(seed)
    model = nn.Sequential(nn.Linear(40, 96), nn.BatchNorm1d(96), nn.GELU(), nn.Dropout(0.2), nn.Linear(96, 1))
    optimizer = ef.optim.AdamW(model.parameters())
    return model, optimizer, ef.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=12)


def train(model, optimizer, schedule, epochs, workers):
    samples = ef.randn(96, 40, generator=ef.Generator().manual_seed(0))
    loader = ef.utils.data.DataLoader(samples, 32, shuffle=True, num_workers=workers)
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(batch), batch[:, :1]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()


def test_resuming_elsewhere_gives_the_unbroken_runs_digest(tmp_path, threads):
    with threads(3):
        parts = build(seed=1)
        train(*parts, epochs=2, workers=0)
        ef.save([[part.state_dict() for part in parts], ef.get_rng_state()], tmp_path / "half.pt")
        halfway = ef.digest(parts)
        train(*parts, epochs=2, workers=0)
    elsewhere = {"EVENFLAME_NUM_THREADS": "1"} | ({"EVENFLAME_ISA": "avx2"} if platform.machine() == "x86_64" else {})
    printed = subprocess.check_output([sys.executable, __file__, tmp_path / "half.pt"], env=os.environ | elsewhere)
    assert printed.decode().strip() == ef.digest(parts) != halfway


if __name__ == "__main__":
    parts = build(seed=2)
    states, random_state = ef.load(sys.argv[1])
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    ef.set_rng_state(random_state)
    train(*parts, epochs=2, workers=2)
    print(ef.digest(parts))
