"""safetensors, torchvision and timm."""

import struct
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from results import IS_EVENFLAME, keep, main, noise, same_weights

# isort: split
import safetensors.torch
import timm
import torchvision
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

rows, columns = np.mgrid[:60, :80]
PICTURE = Image.fromarray(np.stack([rows * 4, columns * 3, rows * columns % 256], -1).astype(np.uint8))


def tensor_files():
    tensors = {str(dtype): (noise(3, 4) * 9).to(dtype) for dtype in (torch.float32, torch.bfloat16, torch.int64)}
    keep("bytes", np.frombuffer(data := safetensors.torch.save(tensors), np.uint8))
    torch.testing.assert_close(safetensors.torch.load(data), tensors, rtol=0, atol=0)
    tied = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 5, bias=False))
    tied[1].weight = tied[0].weight
    with tempfile.TemporaryDirectory() as folder:
        safetensors.torch.save_model(same_weights(tied), path := f"{folder}/tied.safetensors")
        keep("tied names", list(safetensors.torch.load_file(path)))
        with safetensors.safe_open(path, "pt") as file:
            keep("slice", file.get_slice("0.weight")[1:3, :2])


def transformations():
    steps = [
        transforms.ToTensor(),
        transforms.Resize(40),
        transforms.CenterCrop(32),
        transforms.GaussianBlur(3, (1.0, 1.0)),
        transforms.RandomRotation((30, 30), transforms.InterpolationMode.BILINEAR),
        transforms.ColorJitter(hue=(0.1, 0.1)),
        transforms.Normalize([0.5] * 3, [0.2] * 3),
    ]
    keep("transformed", image := transforms.Compose(steps)(PICTURE))
    keep("grid", torchvision.utils.make_grid([image, -image], normalize=True))

    boxes = tv_tensors.BoundingBoxes([[5, 10, 30, 40]], format="XYXY", canvas_size=(60, 80))
    steps = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.RandomHorizontalFlip(1), v2.Resize((30, 40))]
    sample = v2.Compose(steps)({"image": PICTURE, "boxes": boxes})
    keep("classes", [type(x).__name__ for x in (*sample.values(), boxes + 1, boxes.clone(), boxes.to(torch.int32))])
    keep("v2 image", sample["image"])
    keep("v2 boxes", sample["boxes"])


def datasets():
    with tempfile.TemporaryDirectory() as folder:
        (raw := Path(folder, "MNIST", "raw")).mkdir(parents=True)
        for part in ("train", "t10k"):
            (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, 4, 8, 8) + bytes(range(256)))
            (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 4) + bytes([3, 1, 4, 1]))
        digits = torchvision.datasets.MNIST(folder, transform=transforms.ToTensor())
        ((images, labels),) = torch.utils.data.DataLoader(digits, batch_size=4, num_workers=1)
    keep("digits", images)
    keep("labels", labels)


def models():
    model = same_weights(torchvision.models.mobilenet_v3_small(num_classes=5))
    keep("mobilenet", model(noise(1, 3, 32, 32)))
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(resnet))
    keep("resnet", logits := resnet(prepare(PICTURE)[None]))
    torch.nn.functional.cross_entropy(logits, torch.tensor([7])).backward()
    keep("resnet gradient", torch.stack([x.grad.norm() for x in resnet.parameters()]))


def compiled_operators():
    if IS_EVENFLAME:
        boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]])
        assert torchvision.ops.nms(boxes, torch.tensor([0.5, 0.9, 0.1]), 0.5).tolist() == [1, 2]
        try:
            torchvision.ops.ps_roi_pool(torch.rand(1, 4, 8, 8), [boxes], 2)
        except NotImplementedError as error:
            assert "evenflame lacks torchvision::ps_roi_pool" in str(error)
        else:
            raise AssertionError("ps_roi_pool cannot have run")


main(tensor_files, transformations, datasets, models, compiled_operators)
