"""How far int8 moves real models' answers on real inputs: `python -m benchmarks.int8_quality [minilm] [resnet]`.

Calibration and measurement never share a sentence or a photograph.
"""

import importlib.util
import platform
import re
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import evenflame as ef
from benchmarks.models import vision
from benchmarks.suites.onnx_files import MINILM, downloaded
from benchmarks.suites.quantized import DYNAMIC_MINILM

CALIBRATION_SENTENCES, TEST_SENTENCES = 64, 200
RESNET = "timm/resnet50.a1_in1k", "model.safetensors"
CALIBRATION_PHOTOGRAPHS = [
    "sklearn/datasets/images/china.jpg",
    "sklearn/datasets/images/flower.jpg",
    "skimage/data/motorcycle_left.png",
    "skimage/data/ihc.png",
]
TEST_PHOTOGRAPHS = [f"skimage/data/{name}" for name in ("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg")]
CALIBRATION_CROPS, TEST_CROPS = 8, 50


def sentences():
    """The prose of Python's language reference, as `help` shows it, in a fixed random order."""
    text = " ".join(" ".join(topics[name].split()) for name in sorted(topics))
    found = {x for x in re.split(r"(?<=\.) ", text) if re.fullmatch(r"[A-Z][a-z][A-Za-z ,;()’-]{30,300}\.", x)}  # noqa: RUF001
    return np.random.default_rng(0).permutation(sorted(found)).tolist()


def minilm():
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(downloaded((MINILM[0], "tokenizer.json")))

    def inputs(sentence):
        found = tokenizer.encode(sentence)
        ids = ef.tensor([found.ids[: sum(found.attention_mask)]])
        return ids, ef.ones_like(ids), ef.zeros_like(ids)

    def embeddings(model):
        return ef.nn.functional.normalize(ef.cat([model(*x).mean(1) for x in tested]))

    def neighbours(vectors):
        return (vectors @ vectors.T - 2 * ef.eye(len(vectors))).argmax(1)

    chosen = list(map(inputs, sentences()[: CALIBRATION_SENTENCES + TEST_SENTENCES]))
    samples, tested = chosen[:CALIBRATION_SENTENCES], chosen[CALIBRATION_SENTENCES:]
    model = ef.onnx.load(downloaded(MINILM))
    exact = embeddings(model)
    print(f"MiniLM: {len(tested)} sentences of Python {platform.python_version()}, calibrated on {len(samples)} others")
    for name, rounded in (
        ("quantize", ef.quantization.quantize(model, samples)),
        (DYNAMIC_MINILM[1], ef.onnx.load(downloaded(DYNAMIC_MINILM))),
    ):
        found = embeddings(rounded)
        cosines, same = (found * exact).sum(1), (neighbours(found) == neighbours(exact)).float().mean()
        print(f"  {name}: cosine mean {cosines.mean():.4f}, least {cosines.min():.4f}; same neighbour {same:.1%}")


def pretrained_resnet():
    from safetensors.numpy import load_file

    model, stored = vision.resnet50(ef).eval(), load_file(downloaded(RESNET))
    blocks = [f"layer{stage}.{block}" for stage, depth in enumerate((3, 4, 6, 3), 1) for block in range(depth)]
    layers = {"conv1": "0.0", "bn1": "0.1", "fc": "20"}
    for at, block in enumerate(blocks, 2):
        layers |= {f"{block}.downsample.{part}": f"{at}.shortcut.{part}" for part in range(2)}
        for step in range(3):
            layers |= {f"{block}.conv{step + 1}": f"{at}.body.{step}.0", f"{block}.bn{step + 1}": f"{at}.body.{step}.1"}
    split = {tuple(name.rsplit(".", 1)): ef.tensor(x) for name, x in stored.items()}
    model.load_state_dict({f"{layers[layer]}.{name}": x for (layer, name), x in split.items()})
    return model


def crops(name, count):
    """Squares of half to all of the shorter side, at seeded places, resized to 224 and normalised as for ImageNet."""
    from PIL import Image

    package, _, path = name.partition("/")
    photograph = Image.open(Path(importlib.util.find_spec(package).origin).parent / path).convert("RGB")
    rng, made = np.random.default_rng(0), []
    for side in rng.integers(min(photograph.size) // 2, min(photograph.size) + 1, count):
        left, top = (int(rng.integers(size - side + 1)) for size in photograph.size)
        made.append(photograph.resize((224, 224), Image.BICUBIC, (left, top, left + side, top + side)))
    pixels = ef.tensor(np.stack(made)) / 255
    return ((pixels - ef.tensor([0.485, 0.456, 0.406])) / ef.tensor([0.229, 0.224, 0.225])).movedim(3, 1).split(2)


def resnet():
    model = pretrained_resnet()
    samples = [x for name in CALIBRATION_PHOTOGRAPHS for x in crops(name, CALIBRATION_CROPS)]
    models = ef.compile(model), ef.compile(ef.quantization.quantize(model, samples))
    tested = [x for name in TEST_PHOTOGRAPHS for x in crops(name, TEST_CROPS)]
    exact, found = (ef.cat([run(x) for x in tested]) for run in models)
    same, is_sure = found.argmax(1) == exact.argmax(1), exact.softmax(1).amax(1) > 0.5
    in_five = (found.topk(5).indices == exact.argmax(1, keepdim=True)).any(1)
    print(f"ResNet-50: {len(exact)} crops, calibrated on {sum(map(len, samples))} of other photographs")
    print(f"  same top class {same.float().mean():.1%}; float32's is among the top five {in_five.float().mean():.1%}")
    print(f"  same top class {same[is_sure].float().mean():.1%} on the {is_sure.sum()} where float32 gives it over 0.5")


if __name__ == "__main__":
    with ef.no_grad():
        for name in sys.argv[1:] or ("minilm", "resnet"):
            {"minilm": minilm, "resnet": resnet}[name]()
