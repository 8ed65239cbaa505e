"""Writing event files."""

from __future__ import annotations

import math
import os
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins import projector
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from evenflame._core.tensor import Tensor
from evenflame.nn import Module
from evenflame.utils.tensorboard import _media, summary
from evenflame.utils.tensorboard._model_graph import model_graph

__all__ = ["FileWriter", "SummaryWriter"]

_Step = int | None
_Time = float | None


class FileWriter:
    """Appends TensorBoard's messages to a new event file in `log_dir`, from a background thread."""

    def __init__(
        self, log_dir: str | os.PathLike[str], max_queue: int = 10, flush_secs: float = 120, filename_suffix: str = ""
    ) -> None:
        self.event_writer = EventFileWriter(str(log_dir), max_queue, flush_secs, filename_suffix)

    def get_logdir(self) -> str:
        return self.event_writer.get_logdir()

    def add_event(self, event: Event, step: _Step = None, walltime: _Time = None) -> None:
        event.wall_time = time.time() if walltime is None else walltime
        if step is not None:
            event.step = int(step)
        self.event_writer.add_event(event)

    def add_summary(self, summary: Summary, global_step: _Step = None, walltime: _Time = None) -> None:
        self.add_event(Event(summary=summary), global_step, walltime)

    def flush(self) -> None:
        self.event_writer.flush()

    def close(self) -> None:
        self.event_writer.close()


class SummaryWriter:
    """Logs numbers, pictures and more for TensorBoard. Tensors, NumPy arrays and numbers are all taken.

    Args:
        log_dir: the run's folder. By default, a new one under `runs/`, whose name ends in `comment`.
        purge_step: hide what an earlier run logged in this folder from this step on.
        max_queue, flush_secs: how many events, and for how long, may wait before they are written.
        filename_suffix: ends the name of each event file.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: _Step = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        self.log_dir = log_dir or os.path.join(
            "runs", f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        )
        self.max_queue, self.flush_secs, self.filename_suffix = max_queue, flush_secs, filename_suffix
        self.all_writers: dict[str, FileWriter] = {}
        self._embeddings = projector.ProjectorConfig()
        self.file_writer: FileWriter | None = None
        self._get_file_writer()
        if purge_step is not None:
            self._get_file_writer().add_event(Event(file_version="brain.Event:2"), purge_step)
            self._get_file_writer().add_event(Event(session_log=SessionLog(status=SessionLog.START)), purge_step)

    def _writer_in(self, folder: str) -> FileWriter:
        if folder not in self.all_writers:
            self.all_writers[folder] = FileWriter(folder, self.max_queue, self.flush_secs, self.filename_suffix)
        return self.all_writers[folder]

    def _get_file_writer(self) -> FileWriter:
        """Logging after `close` starts a new file."""
        self.file_writer = self._writer_in(str(self.log_dir))
        return self.file_writer

    def _add(self, message: Summary, global_step: _Step = None, walltime: _Time = None) -> None:
        self._get_file_writer().add_summary(message, global_step, walltime)

    def get_logdir(self) -> str | os.PathLike[str]:
        """Return the run's folder."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: _Step = None,
        walltime: _Time = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Log one number."""
        message = summary.scalar(tag, scalar_value, new_style=new_style, double_precision=double_precision)
        self._add(message, global_step, walltime)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[str, Any], global_step: _Step = None, walltime: _Time = None
    ) -> None:
        """Log several numbers for one chart. Each goes to a run of its own."""
        for tag, value in tag_scalar_dict.items():
            writer = self._writer_in(f"{self.log_dir}/{main_tag.replace('/', '_')}_{tag}")
            writer.add_summary(summary.scalar(main_tag, value), global_step, walltime)

    def add_tensor(self, tag: str, tensor: Tensor, global_step: _Step = None, walltime: _Time = None) -> None:
        """Log a whole tensor."""
        self._add(summary.tensor_proto(tag, tensor), global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
        run_name: str | None = None,
        global_step: _Step = None,
    ) -> None:
        """Log a trial's settings and results, in the subfolder `run_name`."""
        messages = summary.hparams(hparam_dict, metric_dict, hparam_domain_discrete)
        with SummaryWriter(os.path.join(self.log_dir, run_name or str(time.time()))) as trial:
            for message in (*messages, *(summary.scalar(name, value) for name, value in metric_dict.items())):
                trial._add(message, global_step)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: _Step = None,
        bins: Any = "tensorflow",
        walltime: _Time = None,
        max_bins: int | None = None,
    ) -> None:
        """Log how `values` are spread."""
        self._add(summary.histogram(tag, values, bins, max_bins), global_step, walltime)

    def add_histogram_raw(
        self,
        tag: str,
        min: float,
        max: float,
        num: int,
        sum: float,
        sum_squares: float,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: _Step = None,
        walltime: _Time = None,
    ) -> None:
        """Log a histogram that is already counted."""
        message = summary.histogram_raw(tag, min, max, num, sum, sum_squares, bucket_limits, bucket_counts)
        self._add(message, global_step, walltime)

    def add_image(
        self, tag: str, img_tensor: Any, global_step: _Step = None, walltime: _Time = None, dataformats: str = "CHW"
    ) -> None:
        """Log an image of uint8, or of numbers from 0 to 1. It needs Pillow."""
        self._add(summary.image(tag, img_tensor, dataformats=dataformats), global_step, walltime)

    def add_images(
        self, tag: str, img_tensor: Any, global_step: _Step = None, walltime: _Time = None, dataformats: str = "NCHW"
    ) -> None:
        """Log a batch of images as a grid."""
        self._add(summary.image(tag, img_tensor, dataformats=dataformats), global_step, walltime)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: _Step = None,
        walltime: _Time = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Sequence[str] | str | None = None,
    ) -> None:
        """Log an image with boxes, each `(left, top, right, bottom)`."""
        names = [labels] if isinstance(labels, str) else labels
        self._add(summary.image_boxes(tag, img_tensor, box_tensor, rescale, dataformats, names), global_step, walltime)

    def add_figure(
        self, tag: str, figure: Any, global_step: _Step = None, close: bool = True, walltime: _Time = None
    ) -> None:
        """Log a Matplotlib figure, or a list of them."""
        pixels = [_media.figure_pixels(x, close) for x in (figure if isinstance(figure, list) else [figure])]
        self.add_images(tag, np.stack(pixels), global_step, walltime, "NHWC")

    def add_video(
        self, tag: str, vid_tensor: Any, global_step: _Step = None, fps: float = 4, walltime: _Time = None
    ) -> None:
        """Log clips `(N, T, C, H, W)`."""
        self._add(summary.video(tag, vid_tensor, fps), global_step, walltime)

    def add_audio(
        self, tag: str, snd_tensor: Any, global_step: _Step = None, sample_rate: int = 44100, walltime: _Time = None
    ) -> None:
        """Log one channel of samples from -1 to 1."""
        self._add(summary.audio(tag, snd_tensor, sample_rate), global_step, walltime)

    def add_text(self, tag: str, text_string: str, global_step: _Step = None, walltime: _Time = None) -> None:
        """Log Markdown."""
        self._add(summary.text(tag, text_string), global_step, walltime)

    def add_graph(
        self, model: Module, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """Log which layers feed which, by running `model` once in evaluation mode. Any result type is allowed."""
        graph = model_graph(model, input_to_model)
        if verbose:
            print(graph)
        self._get_file_writer().add_event(Event(graph_def=graph.SerializeToString()))

    def add_embedding(
        self,
        mat: Any,
        metadata: Sequence[Any] | None = None,
        label_img: Any = None,
        global_step: _Step = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Log points `(N, D)` for the projector, each with a label, a row of labels or a square image `(C, H, W)`."""
        points, step = _media.as_array(mat), f"{global_step or 0:05}"
        if points.ndim != 2 or any(x is not None and len(x) != len(points) for x in (metadata, label_img)):
            raise ValueError(
                f"add_embedding: expected points (N, D) with N labels, but got shape {list(points.shape)}."
            )
        folder = f"{step}/{quote(tag, safe=' ')}"
        Path(self.log_dir, folder).mkdir(parents=True, exist_ok=True)
        entry = self._embeddings.embeddings.add(tensor_name=f"{tag}:{step}", tensor_path=f"{folder}/tensors.tsv")
        _write_table(Path(self.log_dir, entry.tensor_path), points.tolist())
        if metadata is not None:
            entry.metadata_path = f"{folder}/metadata.tsv"
            labels = metadata.tolist() if isinstance(metadata, (Tensor, np.ndarray)) else metadata
            rows = [metadata_header, *labels] if metadata_header else [[label] for label in labels]
            _write_table(Path(self.log_dir, entry.metadata_path), rows)
        if label_img is not None:
            entry.sprite.image_path = f"{folder}/sprite.png"
            entry.sprite.single_image_dim.extend([label_img.shape[3], label_img.shape[2]])
            side = math.isqrt(len(points) - 1) + 1
            sheet = _media.as_pixels(label_img, "NCHW", side)
            square = np.pad(sheet, [(0, side * label_img.shape[2] - len(sheet)), (0, 0), (0, 0)])
            Path(self.log_dir, entry.sprite.image_path).write_bytes(_media.png(square))
        projector.visualize_embeddings(str(self.log_dir), self._embeddings)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: _Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: _Time = None,
    ) -> None:
        """Log precision against recall."""
        self._add(summary.pr_curve(tag, labels, predictions, num_thresholds, weights), global_step, walltime)

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: _Step = None,
        num_thresholds: int = 127,
        weights: None = None,
        walltime: _Time = None,
    ) -> None:
        """Log a curve that is already counted, and so already weighted."""
        counts = true_positive_counts, false_positive_counts, true_negative_counts, false_negative_counts
        self._add(summary.pr_curve_raw(tag, *counts, precision, recall, num_thresholds), global_step, walltime)

    def add_custom_scalars(self, layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> None:
        """Arrange charts of several scalars: `{category: {title: ["Multiline" or "Margin", tags]}}`."""
        self._add(summary.custom_scalars(layout))

    def add_custom_scalars_multilinechart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """Arrange one chart with a line for each tag."""
        self.add_custom_scalars({category: {title: ["Multiline", tags]}})

    def add_custom_scalars_marginchart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """Arrange one chart of a value and its lower and upper bounds."""
        self.add_custom_scalars({category: {title: ["Margin", tags]}})

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Mapping[str, Any] | None = None,
        global_step: _Step = None,
        walltime: _Time = None,
    ) -> None:
        """Log points or triangles in space. Each array is `(batch, N, 3)`."""
        self._add(summary.mesh(tag, vertices, colors, faces, config_dict), global_step, walltime)

    def flush(self) -> None:
        """Write all that is waiting."""
        for writer in self.all_writers.values():
            writer.flush()

    def close(self) -> None:
        """Write all that is waiting, and close the files."""
        while self.all_writers:
            self.all_writers.popitem()[1].close()
        self.file_writer = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _write_table(path: Path, rows: Sequence[Sequence[Any]]) -> None:
    """The projector's format has no quoting, so a tab or a line break in a label becomes a space."""
    blanks = str.maketrans("\t\r\n", "   ")
    path.write_text("".join("\t".join(str(x).translate(blanks) for x in row) + "\n" for row in rows), encoding="utf-8")
