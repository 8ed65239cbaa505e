"""Lightning, accelerate, diffusers, torchmetrics and TensorBoard."""

import copy

import lightning
import numpy as np
import pytest
import scipy.linalg
import sklearn.metrics
import torch
import torchmetrics
from accelerate import Accelerator
from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.tensorboard import SummaryWriter
from torchmetrics.image.fid import FrechetInceptionDistance

import evenflame as ef

POINTS = torch.tensor(np.random.default_rng(0).normal(size=(96, 4)), dtype=torch.float32)
DATA = TensorDataset(POINTS, (POINTS[:, 0] > POINTS[:, 1]).long())


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Dropout(0.3), nn.Linear(32, 2))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.03)

    # Lightning's checkpoints hold no generator's state.
    def on_save_checkpoint(self, checkpoint):
        checkpoint["random"] = torch.get_rng_state()

    def on_load_checkpoint(self, checkpoint):
        torch.set_rng_state(checkpoint["random"])


def test_a_lightning_run_learns_and_has_one_digest_on_any_threads_and_when_resumed(threads):
    def trained(count, epochs, start=None):
        torch.manual_seed(0)
        model, trainer = Classifier(), lightning.Trainer(max_epochs=epochs, logger=False, enable_checkpointing=False)
        with threads(count):
            trainer.fit(model, DataLoader(DATA, 16, shuffle=True), ckpt_path=start)
        trainer.save_checkpoint(f"{epochs}.ckpt")
        return model.network.eval()

    half, *whole = trained(1, 2), trained(1, 4), trained(2, 4), trained(2, 4, "2.ckpt")
    assert len({ef.digest(x.state_dict()) for x in whole}) == 1 and not torch.equal(half(POINTS), whole[0](POINTS))
    assert (whole[0](POINTS).argmax(1) == DATA.tensors[1]).float().mean() > 0.9


def test_accelerate_accumulates_to_the_step_of_the_whole_batch():
    plain = nn.Linear(4, 2)
    accelerator, model = Accelerator(gradient_accumulation_steps=3), copy.deepcopy(plain)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 1), DataLoader(DATA, 32))
    for x, y in loader:
        with accelerator.accumulate(model):
            accelerator.backward(nn.functional.cross_entropy(model(x), y))
            optimizer.step()
            optimizer.zero_grad()
    nn.functional.cross_entropy(plain(POINTS), DATA.tensors[1]).backward()
    torch.testing.assert_close(model.weight, plain.weight - plain.weight.grad)


def test_a_unet_learns_to_denoise_and_its_saved_pipeline_draws_the_same_picture():
    blocks = {"down_block_types": ["AttnDownBlock2D"], "up_block_types": ["UpBlock2D"], "norm_num_groups": 4}
    model, scheduler = UNet2DModel(8, block_out_channels=[16], layers_per_block=1, **blocks), DDIMScheduler()
    optimizer, losses = torch.optim.AdamW(model.parameters(), 5e-3), []
    for _ in range(40):
        noise, steps = torch.randn(4, 3, 8, 8), torch.randint(1000, (4,))
        noisy = scheduler.add_noise(torch.zeros_like(noise), noise, steps)
        losses.append(nn.functional.mse_loss(model(noisy, steps).sample, noise))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert sum(losses[-5:]) / 5 < losses[0] / 2
    (pipeline := DDIMPipeline(model.eval(), scheduler)).save_pretrained("saved")
    first, second = (
        x(generator=torch.Generator().manual_seed(1), num_inference_steps=4, output_type="np").images
        for x in (pipeline, DDIMPipeline.from_pretrained("saved"))
    )
    assert np.array_equal(first, second) and first.std() > 0


def test_metrics_are_those_of_scikit_learn_and_scipy():
    scores, labels = (POINTS[:, 0] + POINTS[:, 2]).sigmoid(), DATA.tensors[1]
    metrics = torchmetrics.MetricCollection([torchmetrics.AUROC("binary"), torchmetrics.F1Score("binary")])
    for part in zip(scores.split(40), labels.split(40), strict=True):
        metrics.update(*part)
    expected = sklearn.metrics.roc_auc_score(labels, scores), sklearn.metrics.f1_score(labels, scores > 0.5)
    assert [x.item() for x in metrics.compute().values()] == pytest.approx(expected)

    features = nn.Identity()
    features.num_features = 4
    distance, real, fake = FrechetInceptionDistance(features), POINTS[:48], POINTS[48:].exp()
    distance.update(real, real=True)
    distance.update(fake, real=False)
    a, b = np.cov(real.T), np.cov(fake.T)
    expected = (real.mean(0) - fake.mean(0)).square().sum().item() + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b))
    assert distance.compute().item() == pytest.approx(expected, 1e-5)


def test_tensorboard_reads_what_the_writer_wrote(tmp_path):
    with SummaryWriter("log") as writer:
        writer.add_scalar("loss", torch.tensor(0.25), 3)
        writer.add_histogram("points", POINTS)
        writer.add_images("pictures", torch.rand(2, 3, 5, 7))
        writer.add_audio("sound", torch.zeros(800), sample_rate=8000)
        writer.add_text("note", "hello")
        writer.add_pr_curve("curve", DATA.tensors[1], POINTS[:, 0].sigmoid())
        writer.add_embedding(POINTS[:2], ["a", "b"])
        writer.add_graph(Classifier().network, POINTS)
    events = EventAccumulator("log").Reload()
    assert [(x.step, x.value) for x in events.Scalars("loss")] == [(3, 0.25)]
    assert events.Histograms("points")[0].histogram_value.sum == pytest.approx(POINTS.sum().item(), 1e-5)
    assert (events.Images("pictures")[0].width, events.Audio("sound")[0].length_frames) == (14, 800)
    assert events.Tensors("note/text_summary")[0].tensor_proto.string_val == [b"hello"] and events.Tensors("curve")
    assert len(events.Graph().node) > 4
    np.testing.assert_allclose(np.loadtxt(next(tmp_path.rglob("tensors.tsv"))), POINTS[:2], 1e-6)
