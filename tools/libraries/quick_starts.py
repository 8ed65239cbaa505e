"""What a new user tries first with each library, on tiny random models. Each checks what must hold of the result."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset


def _points(count: int = 64) -> tuple[Any, Any]:
    x = torch.randn(count, 4)
    return x, (x[:, 0] > x[:, 1]).long()


def _network() -> nn.Module:
    return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2))


def _accuracy(model: Any, x: Any, y: Any) -> float:
    return (model(x).argmax(1) == y).float().mean().item()


def _learns(parameters: Iterable[Any], loss_of: Callable[[], Any], lr: float = 1e-2, steps: int = 10) -> None:
    optimizer, losses = torch.optim.Adam(parameters, lr), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0], losses


def _language_model() -> tuple[Any, Any]:
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(["<e>", *"abcdefg"])}, "<e>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=8, eos_token_id=0, **sizes))
    return model, PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<e>", pad_token="<e>")


def accelerate() -> None:
    from accelerate import Accelerator

    accelerator, model, (x, y) = Accelerator(), _network(), _points()
    parts = model, torch.optim.Adam(model.parameters(), 0.05), DataLoader(TensorDataset(x, y), 16)
    model, optimizer, loader = accelerator.prepare(*parts)
    for inputs, labels in [batch for _ in range(10) for batch in loader]:
        optimizer.zero_grad()
        accelerator.backward(F.cross_entropy(model(inputs), labels))
        optimizer.step()
    assert _accuracy(model, x, y) > 0.9


def botorch() -> None:
    from botorch.acquisition import qLogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    x = torch.rand(20, 2, dtype=torch.float64)
    y = -(x - 0.5).square().sum(1, keepdim=True)
    model = SingleTaskGP(x, y)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    bounds = torch.tensor([[0.0, 0], [1, 1]], dtype=torch.float64)
    best, _ = optimize_acqf(qLogExpectedImprovement(model, y.max()), bounds, q=1, num_restarts=2, raw_samples=16)
    assert (best - 0.5).abs().max() < 0.15


def captum() -> None:
    from captum.attr import DeepLift, IntegratedGradients, LayerConductance

    model, (x, _) = _network(), _points(4)
    change = (model(x) - model(0 * x))[:, 0]
    for method in (IntegratedGradients(model), DeepLift(model), LayerConductance(model, model[0])):
        assert_close(method.attribute(x, target=0).sum(1).float(), change, atol=0.03, rtol=0)


def datasets() -> None:
    from datasets import Dataset

    rows = Dataset.from_dict({"x": [[1.0, 2], [3, 4]]})
    for data in (rows, rows.to_iterable_dataset()):
        assert next(iter(DataLoader(data.with_format("torch"), 2)))["x"].sum() == 10


def diffusers() -> None:
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    blocks = {"down_block_types": ["AttnDownBlock2D"], "up_block_types": ["AttnUpBlock2D"]}
    model, x = UNet2DModel(8, block_out_channels=[32], layers_per_block=1, **blocks), torch.randn(2, 3, 8, 8)
    _learns(model.parameters(), lambda: F.mse_loss(model(x, 5).sample, x), 1e-3)
    assert DDPMPipeline(model, DDPMScheduler())(num_inference_steps=3).images[0].size == (8, 8)


def e3nn() -> None:
    from e3nn import o3

    irreps, rotation = o3.Irreps("1x0e + 2x1o"), o3.rand_matrix()
    layer, x, turn = o3.Linear(irreps, irreps), irreps.randn(5, -1), irreps.D_from_matrix(rotation)
    assert_close(layer(x @ turn.T), layer(x) @ turn.T, atol=1e-4, rtol=0)


def einops() -> None:
    from einops import reduce
    from einops.layers.torch import Rearrange

    x = torch.randn(2, 3, 4, 4)
    assert_close(reduce(x, "b c (h 2) (w 2) -> b c h w", "max"), F.max_pool2d(x, 2))
    assert_close(Rearrange("b c h w -> b (c h w)")(x), x.flatten(1))


def ema_pytorch() -> None:
    from ema_pytorch import EMA

    model = nn.Linear(2, 2)
    average = EMA(model, beta=0.5, update_after_step=0, update_every=1)
    average.update()
    nn.init.ones_(model.weight)
    for _ in range(30):
        average.update()
    assert_close(average(torch.ones(2)), model(torch.ones(2)))


def gpytorch() -> None:
    import gpytorch

    x = torch.linspace(0, 1, 30)

    class Model(gpytorch.models.ExactGP):
        def forward(self, x: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(torch.zeros(len(x)), self.kernel(x))

    model = Model(x, (6 * x).sin(), gpytorch.likelihoods.GaussianLikelihood())
    model.kernel = gpytorch.kernels.RBFKernel(lengthscale_prior=gpytorch.priors.GammaPrior(2.0, 4.0))
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    _learns(model.parameters(), lambda: -likelihood(model(x), (6 * x).sin()), 0.2, 30)
    with gpytorch.settings.fast_pred_var():
        assert_close(model.eval()(x[:-1] + 0.01).mean, (6 * x[:-1] + 0.06).sin(), atol=0.1, rtol=0)


def julius() -> None:
    import julius

    tone, weight = (torch.arange(4000) / 20).sin(), torch.randn(1, 1, 100)
    assert_close(julius.resample_frac(tone, 2, 1)[50:-50], tone[::2][50:-50], atol=1e-3, rtol=0)
    assert_close(julius.fft_conv1d(tone[None, None], weight), F.conv1d(tone[None, None], weight), atol=1e-3, rtol=0)


def keras() -> None:
    import keras
    from keras import layers

    x, y = (part.numpy() for part in _points(256))
    hidden = [layers.Reshape((2, 2, 1)), layers.Conv2D(8, 2, padding="same"), layers.BatchNormalization()]
    model = keras.Sequential([keras.Input((4,)), *hidden, layers.Flatten(), layers.Dense(2, "softmax")])
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])
    assert model.fit(x, y, epochs=5, verbose=0).history["accuracy"][-1] > 0.85
    model.save("model.keras")
    assert (keras.saving.load_model("model.keras").predict(x, verbose=0) == model.predict(x, verbose=0)).all()


def kornia() -> None:
    import kornia
    from kornia import augmentation

    images = torch.rand(2, 3, 16, 16)
    turned = kornia.geometry.rotate(images, torch.tensor([90.0, 90.0]))
    assert_close(turned, images.rot90(1, (2, 3)), atol=1e-4, rtol=0)
    steps = augmentation.RandomAffine(20, p=1), augmentation.ColorJiggle(0.1, 0.1), augmentation.RandomPerspective()
    assert augmentation.AugmentationSequential(*steps)(images).shape == images.shape
    assert kornia.filters.gaussian_blur2d(images, (5, 5), (1.5, 1.5)).std() < images.std()


def lightly() -> None:
    from lightly.loss import NTXentLoss
    from lightly.models.modules import SimCLRProjectionHead

    head, (x, _) = SimCLRProjectionHead(4, 16, 8), _points()
    other = x + 0.1 * torch.randn_like(x)
    _learns(head.parameters(), lambda: NTXentLoss()(head(x), head(other)))


def lightning() -> None:
    import lightning

    class Model(lightning.LightningModule):
        def training_step(self, batch: Any) -> Any:
            self.log("loss", loss := F.cross_entropy(self.network(batch[0]), batch[1]))
            return loss

        def configure_optimizers(self) -> Any:
            return torch.optim.Adam(self.parameters(), 0.05)

    model, (x, y) = Model(), _points()
    model.network = _network()
    lightning.Trainer(max_epochs=10).fit(model, DataLoader(TensorDataset(x, y), 16))
    assert _accuracy(model.network, x, y) > 0.9


def linear_operator() -> None:
    from linear_operator.operators import DiagLinearOperator, LowRankRootLinearOperator, ToeplitzLinearOperator

    matrix, b = LowRankRootLinearOperator(torch.randn(20, 3)) + DiagLinearOperator(torch.ones(20)), torch.randn(20, 2)
    assert_close(matrix @ torch.linalg.solve(matrix, b), b, atol=1e-3, rtol=0)
    toeplitz = ToeplitzLinearOperator(torch.rand(20))
    assert_close(toeplitz @ b, toeplitz.to_dense() @ b, atol=1e-4, rtol=0)


def monai() -> None:
    from monai import inferers, losses, transforms
    from monai.networks.nets import UNet

    steps = [transforms.ScaleIntensity(), transforms.RandRotate(0.3, prob=1), transforms.Resize((8, 8, 8))]
    volume = transforms.Compose(steps)(torch.rand(1, 10, 10, 10))[None]
    model, loss = UNet(3, 1, 1, (4, 8), (2,)), losses.DiceLoss(sigmoid=True)
    _learns(model.parameters(), lambda: loss(model(volume), (volume > 0.5).float()))
    assert inferers.sliding_window_inference(volume, (4, 4, 4), 2, model).shape == volume.shape


def opacus() -> None:
    from opacus import PrivacyEngine

    engine, model, (x, y) = PrivacyEngine(), _network(), _points(256)
    model, optimizer, loader = engine.make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.5),
        data_loader=DataLoader(TensorDataset(x, y), 64),
        noise_multiplier=1.0,
        max_grad_norm=1.0,
    )
    for inputs, labels in [batch for _ in range(8) for batch in loader]:
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    assert _accuracy(model, x, y) > 0.85 and engine.get_epsilon(1e-5) > 0


def open_clip() -> None:
    import open_clip

    size = {"layers": 1, "width": 64}
    model = open_clip.CLIP(16, {"image_size": 16, "patch_size": 8, **size}, {"heads": 2, **size})
    images, texts = torch.randn(2, 3, 16, 16), open_clip.tokenize(["a cat", "a dog"])
    _learns(model.parameters(), lambda: open_clip.ClipLoss()(*model(images, texts)), 1e-4, 4)


def peft() -> None:
    from peft import LoraConfig, get_peft_model

    model, ids = get_peft_model(_language_model()[0], LoraConfig(task_type="CAUSAL_LM")), torch.arange(8)[None]
    _learns(model.parameters(), lambda: model(ids, labels=ids).loss)
    assert_close(model(ids).logits, model.merge_and_unload()(ids).logits)


def pyro() -> None:
    import pyro
    from pyro import distributions, infer

    def model() -> None:
        bias = pyro.sample("bias", distributions.Beta(10, 10))
        with pyro.plate("tosses", 10):
            pyro.sample("heads", distributions.Bernoulli(bias), obs=torch.ones(10))

    guide = infer.autoguide.AutoMultivariateNormal(model)
    inference = infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.02}), infer.Trace_ELBO())
    for _ in range(200):
        inference.step()
    assert abs(guide.median()["bias"] - 2 / 3) < 0.07


def torchcrf() -> None:
    from torchcrf import CRF

    model, scores, tags = CRF(3), torch.randn(5, 2, 3), torch.randint(3, (5, 2))
    _learns(model.parameters(), lambda: -model(scores, tags))
    assert model.decode(100 * scores) == scores.argmax(2).T.tolist()


def ignite() -> None:
    from ignite.engine import create_supervised_evaluator, create_supervised_trainer
    from ignite.metrics import Accuracy

    model, loader = _network(), DataLoader(TensorDataset(*_points()), 16)
    create_supervised_trainer(model, torch.optim.Adam(model.parameters(), 0.05), F.cross_entropy).run(loader, 10)
    assert create_supervised_evaluator(model, {"accuracy": Accuracy()}).run(loader).metrics["accuracy"] > 0.9


def pytorch_metric_learning() -> None:
    from pytorch_metric_learning import losses, miners

    model, (x, y) = _network(), _points()
    pairs = miners.MultiSimilarityMiner()(model(x), y)
    _learns(model.parameters(), lambda: losses.TripletMarginLoss()(model(x), y, pairs))


def pytorch_optimizer() -> None:
    from pytorch_optimizer import load_optimizer

    for name in ("adamp", "lion", "lamb", "ranger", "soap"):
        model, (x, y) = _network(), _points()
        optimizer, losses = load_optimizer(name)(model.parameters(), lr=1e-2), []
        for _ in range(12):
            optimizer.zero_grad()
            losses.append(F.cross_entropy(model(x), y))
            losses[-1].backward()
            optimizer.step()
        assert losses[-1] < losses[0], name


def safetensors() -> None:
    from safetensors.torch import load_file, save_file

    save_file(state := _network().bfloat16().state_dict(), "weights.safetensors")
    assert_close(load_file("weights.safetensors"), dict(state), atol=0, rtol=0)


def segmentation_models_pytorch() -> None:
    import segmentation_models_pytorch as smp

    model, images = smp.Unet("mobilenet_v2", encoder_weights=None), torch.randn(2, 3, 32, 32)
    _learns(model.parameters(), lambda: smp.losses.DiceLoss("binary")(model(images), images[:, :1] > 0), 1e-3, 4)


def sentence_transformers() -> None:
    from sentence_transformers import SentenceTransformer

    for part in _language_model():
        part.save_pretrained("tiny")
    model = SentenceTransformer("./tiny")
    similarity = model.similarity(model.encode(["a b c", "g f"]), model.encode(["g f", "a b c"]))
    assert similarity.argmax(1).tolist() == [1, 0]


def skorch() -> None:
    from skorch import NeuralNetClassifier

    x, y = (part.numpy() for part in _points(256))
    classifier = NeuralNetClassifier(_network(), criterion=nn.CrossEntropyLoss, lr=0.5, max_epochs=20, verbose=0)
    assert classifier.fit(x, y).score(x, y) > 0.9


def speechbrain() -> None:
    import speechbrain
    from speechbrain.lobes.features import Fbank

    class Brain(speechbrain.Brain):
        def compute_forward(self, batch: Any, stage: Any) -> Any:
            return self.modules.model(batch[0])

        def compute_objectives(self, predictions: Any, batch: Any, stage: Any) -> Any:
            return F.cross_entropy(predictions, batch[1])

    model, batch = _network(), _points()
    Brain({"model": model}, lambda parameters: torch.optim.Adam(parameters, 0.05)).fit(
        range(30), DataLoader([batch], None)
    )
    assert _accuracy(model, *batch) > 0.9 and Fbank()(torch.randn(1, 1600)).isfinite().all()


def stable_baselines3() -> None:
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy

    agent = PPO("MlpPolicy", "CartPole-v1", n_steps=512, learning_rate=1e-3, seed=0).learn(3000)
    assert evaluate_policy(agent, agent.get_env(), 3)[0] > 50


def tensordict() -> None:
    from tensordict import TensorDict
    from tensordict.nn import TensorDictModule

    data = TensorDict({"x": torch.randn(3, 4), "nested": {"y": torch.arange(3)}}, [3])
    assert torch.stack([data, data])[:, 1:]["nested", "y"].tolist() == [[1, 2]] * 2
    assert TensorDictModule(_network(), ["x"], ["scores"])(data)["scores"].shape == (3, 2)


def tensorly() -> None:
    import tensorly
    from tensorly.decomposition import parafac

    tensorly.set_backend("pytorch")
    x = torch.einsum("ir,jr,kr->ijk", *torch.randn(3, 6, 2))
    assert_close(tensorly.cp_to_tensor(parafac(x, 2)), x, atol=1e-2, rtol=0)


def timm() -> None:
    import timm

    images = torch.randn(2, 3, 160, 160)
    for name in ("test_efficientnet", "test_vit", "test_convnext"):
        model = timm.create_model(name, num_classes=2)
        _learns(model.parameters(), lambda model=model: F.cross_entropy(model(images), torch.arange(2)), 1e-4, 3)


def torch_geometric() -> None:
    from torch_geometric.datasets import KarateClub
    from torch_geometric.nn import GCN

    graph, model = KarateClub()[0], GCN(34, 16, 2, 4)
    _learns(model.parameters(), lambda: F.cross_entropy(model(graph.x, graph.edge_index), graph.y))


def torchaudio() -> None:
    import torchaudio

    tone = (torch.arange(8000) * 2 * torch.pi / 4).sin()
    assert torchaudio.transforms.Spectrogram()(tone).mean(1).argmax() == 100
    assert torchaudio.functional.lowpass_biquad(tone, 16000, 200)[500:].abs().max() < 0.01


def torchdata() -> None:
    from torchdata.stateful_dataloader import StatefulDataLoader

    first, second = (StatefulDataLoader(range(12), batch_size=2, shuffle=True) for _ in range(2))
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    assert torch.equal(torch.cat([*batches]), torch.cat([*second]))


def torchdiffeq() -> None:
    from torchdiffeq import odeint

    times = torch.linspace(0, 1, 5)
    assert_close(odeint(lambda t, y: -y, torch.tensor(1.0), times), (-times).exp(), atol=1e-4, rtol=0)


def torcheval() -> None:
    from torcheval.metrics import BinaryAUROC

    assert BinaryAUROC().update(torch.tensor([0.1, 0.4, 0.3, 0.8]), torch.tensor([0, 0, 1, 1])).compute() == 0.75


def torchinfo() -> None:
    from torchinfo import summary

    assert summary(_network(), (1, 4), verbose=0).total_params == 114


def torchmetrics() -> None:
    from torchmetrics import AUROC, F1Score, MetricCollection

    metrics = MetricCollection({"area": AUROC("binary"), "f1": F1Score("binary")})
    found = metrics(torch.tensor([0.1, 0.4, 0.3, 0.8]), torch.tensor([0, 0, 1, 1]))
    assert_close(found, {"area": torch.tensor(0.75), "f1": torch.tensor(2 / 3)})


def torchsde() -> None:
    from torchsde import sdeint

    class Brownian(nn.Module):
        noise_type, sde_type = "diagonal", "ito"

        def f(self, t: Any, y: Any) -> Any:
            return torch.zeros_like(y)

        def g(self, t: Any, y: Any) -> Any:
            return torch.ones_like(y)

    assert abs(sdeint(Brownian(), torch.zeros(4000, 1), torch.tensor([0.0, 1]), dt=0.1)[-1].var() - 1) < 0.1


def torchvision() -> None:
    from torchvision import models, ops
    from torchvision.transforms import v2

    steps = v2.Compose([v2.RandomResizedCrop(32), v2.RandAugment(), v2.ToDtype(torch.float32, scale=True)])
    model, images = models.resnet18(num_classes=2), steps(torch.randint(256, (2, 3, 40, 40), dtype=torch.uint8))
    _learns(model.parameters(), lambda: F.cross_entropy(model(images), torch.arange(2)), 1e-4, 3)
    assert ops.nms(torch.tensor([[0.0, 0, 9, 9], [1, 1, 9, 9]]), torch.tensor([0.1, 0.9]), 0.5).tolist() == [1]


def transformers() -> None:
    model, tokenizer = _language_model()
    ids = tokenizer("a b c d e", return_tensors="pt").input_ids
    _learns(model.parameters(), lambda: model(ids, labels=ids).loss, steps=30)
    assert model.generate(ids[:, :1], max_length=5, num_beams=2).tolist() == ids.tolist()


def trl() -> None:
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    model, tokenizer = _language_model()
    settings = SFTConfig("out", max_steps=20, learning_rate=1e-2, logging_steps=5, bf16=False, report_to="none")
    texts = Dataset.from_dict({"text": ["a b c d e"] * 4})
    trainer = SFTTrainer(model, settings, train_dataset=texts, processing_class=tokenizer)
    trainer.train()
    assert trainer.state.log_history[-2]["loss"] < trainer.state.log_history[0]["loss"]


def ultralytics() -> None:
    from ultralytics import YOLO

    (found,) = YOLO("yolo11n.yaml").predict(torch.rand(1, 3, 64, 64), conf=1e-6, verbose=False)
    assert len(found.boxes) and found.boxes.xyxy.max() <= 64


def vector_quantize_pytorch() -> None:
    from vector_quantize_pytorch import ResidualVQ

    model, x = ResidualVQ(dim=4, num_quantizers=3, codebook_size=16, kmeans_init=True), torch.randn(1, 256, 4)
    assert F.mse_loss(model(x)[0], x) < 0.3


def x_transformers() -> None:
    from x_transformers import AutoregressiveWrapper, Decoder, TransformerWrapper

    layers = Decoder(dim=32, depth=1, heads=2, rotary_pos_emb=True, attn_flash=True)
    model = AutoregressiveWrapper(TransformerWrapper(num_tokens=8, max_seq_len=8, attn_layers=layers))
    ids = torch.arange(8)[None]
    _learns(model.parameters(), lambda: model(ids), steps=30)
    assert model.generate(ids[:, :1], 4, temperature=0.0).tolist() == [[1, 2, 3, 4]]


def zuko() -> None:
    import zuko

    flow, x = zuko.flows.NSF(2, 1, transforms=2, hidden_features=[16]), torch.randn(64, 3) / 3
    _learns(flow.parameters(), lambda: -flow(x[:, 2:]).log_prob(x[:, :2]).mean())
    assert flow(torch.zeros(1)).sample((5,)).shape == (5, 2)
