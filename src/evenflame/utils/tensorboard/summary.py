"""TensorBoard's `Summary` messages, one function for each kind."""

from __future__ import annotations

import itertools
import json
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary, SummaryMetadata
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.hparams import api_pb2, plugin_data_pb2
from tensorboard.plugins.hparams import metadata as hparams_metadata
from tensorboard.plugins.mesh import metadata as mesh_metadata
from tensorboard.plugins.mesh.plugin_data_pb2 import MeshPluginData
from tensorboard.plugins.pr_curve import metadata as pr_curve_metadata
from tensorboard.plugins.text import metadata as text_metadata
from tensorboard.util.tensor_util import make_tensor_proto

from evenflame._core.tensor import Tensor
from evenflame.utils.tensorboard import _media
from evenflame.utils.tensorboard._media import as_array

__all__ = [
    "audio", "custom_scalars", "histogram", "histogram_raw", "hparams", "image", "image_boxes", "mesh", "pr_curve",
    "pr_curve_raw", "scalar", "tensor_proto", "text", "video",
]  # fmt: skip

_MOST_THRESHOLDS = 127


def _summary(tag: str, **content: Any) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, **content)])


def _for_plugin(name: str) -> SummaryMetadata:
    return SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name=name))


def scalar(name: str, tensor: Any, *, new_style: bool = False, double_precision: bool = False) -> Summary:
    """One number."""
    if (array := as_array(tensor)).size != 1:
        raise ValueError(f"{name}: a scalar must be one number, but got shape {list(array.shape)}.")
    if not new_style:
        return _summary(name, simple_value=float(array.item()))
    value = make_tensor_proto(array.reshape(()).astype(np.float64 if double_precision else np.float32))
    return _summary(name, tensor=value, metadata=_for_plugin("scalars"))


def tensor_proto(tag: str, tensor: Tensor) -> Summary:
    """A whole tensor."""
    return _summary(tag, tensor=make_tensor_proto(as_array(tensor)), metadata=_for_plugin("tensor"))


def _tensorflow_edges() -> list[float]:
    """Edges that grow by a tenth, from 1e-12 to 1e20, on both sides of zero."""
    growing = itertools.accumulate(itertools.repeat(1.1), operator.mul, initial=1e-12)
    positive = list(itertools.takewhile(lambda edge: edge < 1e20, growing))
    return [*(-edge for edge in reversed(positive)), 0.0, *positive]


def histogram(name: str, values: Any, bins: Any, max_bins: int | None = None) -> Summary:
    """`bins` is "tensorflow", or what `numpy.histogram` takes. Neighbours are merged to stay within `max_bins`."""
    numbers = as_array(values).astype(np.float64).ravel()
    counts, edges = np.histogram(
        numbers, _tensorflow_edges() if isinstance(bins, str) and bins == "tensorflow" else bins
    )
    if not counts.any():
        raise ValueError(f"{name}: the histogram is empty.")
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), -(-len(counts) // max_bins))
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    # A bucket is known by its right edge, so an empty one in front gives the left edge of the first.
    first, last = np.flatnonzero(counts)[[0, -1]]
    limits, counts = edges[first : last + 2], np.append(0, counts[first : last + 1])
    totals = numbers.min(), numbers.max(), len(numbers), numbers.sum(), np.square(numbers).sum()
    return histogram_raw(name, *totals, limits, counts)


def histogram_raw(
    name: str, min: float, max: float, num: int, sum: float, sum_squares: float, bucket_limits: Any, bucket_counts: Any
) -> Summary:
    """A histogram that is already counted. `bucket_limits` are the buckets' right edges."""
    limits, counts = as_array(bucket_limits).tolist(), as_array(bucket_counts).tolist()
    if len(limits) != len(counts):
        raise ValueError(f"{name}: there are {len(limits)} bucket limits, but {len(counts)} counts.")
    totals = {"min": min, "max": max, "num": num, "sum": sum, "sum_squares": sum_squares}
    return _summary(name, histo=HistogramProto(bucket_limit=limits, bucket=counts, **totals))


def _picture(tag: str, pixels: np.ndarray, encoded: bytes) -> Summary:
    height, width, channels = pixels.shape
    return _summary(
        tag, image=Summary.Image(height=height, width=width, colorspace=channels, encoded_image_string=encoded)
    )


def image(tag: str, tensor: Any, rescale: float = 1, dataformats: str = "NCHW") -> Summary:
    """One image, or a batch as a grid."""
    return image_boxes(tag, tensor, (), rescale, dataformats)


def image_boxes(
    tag: str,
    tensor_image: Any,
    tensor_boxes: Any,
    rescale: float = 1,
    dataformats: str = "CHW",
    labels: Sequence[str] | None = None,
) -> Summary:
    """An image with boxes `(N, 4)` drawn on it."""
    pixels = _media.as_pixels(tensor_image, dataformats)
    return _picture(tag, pixels, _media.png(pixels, rescale, tensor_boxes, labels))


def video(tag: str, tensor: Any, fps: float = 4) -> Summary:
    """Clips `(N, T, C, H, W)`, as an animated grid."""
    frames = [_media.as_pixels(frame, "NCHW") for frame in as_array(tensor).swapaxes(0, 1)]
    return _picture(tag, frames[0], _media.gif(frames, fps))


def audio(tag: str, tensor: Any, sample_rate: int = 44100) -> Summary:
    """One channel of samples from -1 to 1."""
    if (samples := as_array(tensor).squeeze()).ndim != 1:
        raise ValueError(f"{tag}: a sound must have one channel, but got shape {list(samples.shape)}.")
    sound = Summary.Audio(
        sample_rate=sample_rate,
        num_channels=1,
        length_frames=len(samples),
        encoded_audio_string=_media.wav(samples, sample_rate),
        content_type="audio/wav",
    )
    return _summary(tag, audio=sound)


def text(tag: str, text: str) -> Summary:
    """Markdown."""
    metadata = text_metadata.create_summary_metadata(None, None)
    return _summary(f"{tag}/text_summary", tensor=make_tensor_proto([text.encode()]), metadata=metadata)


def pr_curve(tag: str, labels: Any, predictions: Any, num_thresholds: int = 127, weights: Any = None) -> Summary:
    """Precision against recall, for labels of 0 or 1 and predictions from 0 to 1."""
    count = min(num_thresholds, _MOST_THRESHOLDS)
    truth, weight = as_array(labels).ravel().astype(np.float64), 1.0 if weights is None else as_array(weights).ravel()
    buckets = np.floor(as_array(predictions).ravel() * (count - 1))

    def at_or_above(amounts: np.ndarray) -> np.ndarray:
        return np.histogram(buckets, count, (0, count), weights=amounts * weight)[0][::-1].cumsum()[::-1]

    hits, false_alarms = at_or_above(truth), at_or_above(1 - truth)
    precision, recall = hits / np.maximum(hits + false_alarms, 1e-7), hits / max(hits[0], 1e-7)
    return pr_curve_raw(
        tag, hits, false_alarms, false_alarms[0] - false_alarms, hits[0] - hits, precision, recall, count
    )


def pr_curve_raw(
    tag: str, tp: Any, fp: Any, tn: Any, fn: Any, precision: Any, recall: Any, num_thresholds: int = 127
) -> Summary:
    """A curve that is already counted, with an entry for each threshold."""
    table = np.stack([as_array(row) for row in (tp, fp, tn, fn, precision, recall)]).astype(np.float32)
    metadata = pr_curve_metadata.create_summary_metadata(None, None, min(num_thresholds, _MOST_THRESHOLDS))
    return _summary(tag, tensor=make_tensor_proto(table), metadata=metadata)


def custom_scalars(layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> Summary:
    """Charts of several scalars: `{category: {title: ["Multiline" or "Margin", tags]}}`."""

    def chart(title: str, kind: str, tags: Sequence[str]) -> layout_pb2.Chart:
        if kind != "Margin":
            return layout_pb2.Chart(title=title, multiline={"tag": tags})
        series = dict(zip(("value", "lower", "upper"), tags, strict=True))
        return layout_pb2.Chart(title=title, margin={"series": [series]})

    categories = [
        layout_pb2.Category(title=name, chart=[chart(title, *content) for title, content in charts.items()])
        for name, charts in layout.items()
    ]
    encoded = make_tensor_proto(layout_pb2.Layout(category=categories).SerializeToString())
    return _summary("custom_scalars__config__", tensor=encoded, metadata=_for_plugin("custom_scalars"))


def mesh(tag: str, vertices: Any, colors: Any, faces: Any, config_dict: Mapping[str, Any] | None) -> Summary:
    """Points or triangles in space. Each array is `(batch, N, 3)`."""
    given = {MeshPluginData.VERTEX: vertices, MeshPluginData.FACE: faces, MeshPluginData.COLOR: colors}
    parts = {kind: as_array(x).astype(np.float32) for kind, x in given.items() if x is not None}
    components, config = mesh_metadata.get_components_bitmask(list(parts)), json.dumps(config_dict or {})
    values = [
        Summary.Value(
            tag=mesh_metadata.get_instance_name(tag, kind),
            tensor=make_tensor_proto(x),
            metadata=mesh_metadata.create_summary_metadata(tag, None, kind, components, x.shape, json_config=config),
        )
        for kind, x in parts.items()
    ]
    return Summary(value=values)


def hparams(
    hparam_dict: dict[str, Any] | None = None,
    metric_dict: dict[str, Any] | None = None,
    hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
) -> tuple[Summary, Summary, Summary]:
    """The three messages that describe a run's settings: the experiment, the session's start and its end."""
    if not isinstance(hparam_dict, dict) or not isinstance(metric_dict, dict):
        raise TypeError("hparams: the settings and the metrics must both be dictionaries.")
    experiment = api_pb2.Experiment(metric_infos=[{"name": {"tag": name}} for name in metric_dict])
    start = plugin_data_pb2.SessionStartInfo()
    for name, given in hparam_dict.items():
        value = given.item() if isinstance(given, (Tensor, np.generic)) else given
        if isinstance(value, bool):
            start.hparams[name].bool_value, kind = value, api_pb2.DATA_TYPE_BOOL
        elif isinstance(value, (int, float)):
            start.hparams[name].number_value, kind = value, api_pb2.DATA_TYPE_FLOAT64
        elif isinstance(value, str):
            start.hparams[name].string_value, kind = value, api_pb2.DATA_TYPE_STRING
        elif value is None:
            continue
        else:
            raise ValueError(f"hparams: {name} must be a number, string, bool or tensor, not {type(value).__name__}.")
        info = experiment.hparam_infos.add(name=name, type=kind)
        if name in (hparam_domain_discrete or {}):
            info.domain_discrete.extend(hparam_domain_discrete[name])  # type: ignore[index]

    def message(tag: str, **content: Any) -> Summary:
        return _summary(
            tag, metadata=hparams_metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**content))
        )

    return (
        message(hparams_metadata.EXPERIMENT_TAG, experiment=experiment),
        message(hparams_metadata.SESSION_START_INFO_TAG, session_start_info=start),
        message(hparams_metadata.SESSION_END_INFO_TAG, session_end_info={"status": api_pb2.STATUS_SUCCESS}),
    )
