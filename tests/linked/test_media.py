"""torchvision and torchaudio reach our operators in place of their compiled ones."""

import importlib.metadata

import numpy as np
import pytest
import scipy.signal
import torch
import torchaudio
from PIL import Image
from torchvision import io, ops


def test_pip_fetched_no_pytorch_and_the_matching_torchvision():
    assert importlib.metadata.version("torchvision").startswith("0.28.") and "evenflame" in torch.__version__
    assert not [x.name for x in importlib.metadata.distributions() if x.name.startswith(("nvidia", "triton"))]


def test_region_operators_have_their_values_and_gradients():
    ramp, boxes = torch.arange(8.0).expand(1, 1, 8, 8).double(), [torch.tensor([[1.0, 1, 5, 5]]).double()]
    assert ops.roi_align(ramp, boxes, (1, 2)).flatten().tolist() == [2, 4]
    assert ops.roi_pool(ramp, boxes, (1, 2)).flatten().tolist() == [3, 5]
    assert ops.nms(torch.tensor([[0.0, 0, 9, 9], [1, 1, 9, 9]]), torch.tensor([0.1, 0.9]), 0.5).tolist() == [1]
    x, offsets, weight = (torch.randn(shape).double() for shape in [(1, 1, 4, 4), (1, 8, 3, 3), (2, 1, 2, 2)])
    for run in (lambda x: ops.roi_align(x, boxes, 2), lambda x: ops.deform_conv2d(x, offsets, weight)):
        assert torch.autograd.gradcheck(run, [x.requires_grad_()])


def test_image_files_are_read_and_written(tmp_path):
    pixels = torch.randint(256, (3, 5, 7), dtype=torch.uint8)
    io.write_png(pixels, "a.png")
    assert np.array_equal(Image.open("a.png"), pixels.permute(1, 2, 0)) and io.decode_image("a.png").equal(pixels)
    assert np.array_equal(io.decode_image("a.png", "GRAY")[0], Image.open("a.png").convert("L"))
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:60])
    with pytest.raises(RuntimeError, match="not a whole"):
        io.decode_image("cut.png")


def test_a_recursive_filter_is_scipys_and_has_gradients():
    wave, (b, a) = torch.randn(30).double() / 9, map(torch.tensor, scipy.signal.butter(3, 0.2))
    np.testing.assert_allclose(torchaudio.functional.lfilter(wave, a, b), scipy.signal.lfilter(b, a, wave))
    assert torch.autograd.gradcheck(torchaudio.functional.lfilter, [x.requires_grad_() for x in (wave, a, b)])
