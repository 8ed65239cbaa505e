"""torchaudio's recursive filters. Both write into tensors that their callers have just filled with zeros."""

from evenflame import Tensor, cat
from evenflame._ops.recursive_filter import AllPoleFilter


def _lfilter_core_loop(waveform: Tensor, a_flipped: Tensor, padded_output: Tensor) -> Tensor:
    order = a_flipped.shape[1] - 1  # The last coefficient is that of the output itself, which is 1.
    padded_output[:, :, order:] = AllPoleFilter()(waveform, a_flipped[:, :order])
    return padded_output


def _overdrive_core_loop(waveform: Tensor, shaped: Tensor, last_in: Tensor, last_out: Tensor, output: Tensor) -> None:
    """Mix the signal with its distorted form, from which a one-pole filter has removed the constant part."""
    changes = shaped - cat([last_in.unsqueeze(1), shaped[:, :-1]], 1)
    centred = AllPoleFilter()(changes.unsqueeze(1), changes.new_full((1, 1), -0.995)).squeeze(1)
    output.copy_(0.5 * waveform + 0.75 * centred)


OPERATORS = {
    "_torchaudio::cuda_version": lambda: None,
    "_torchaudio::is_align_available": lambda: False,
    "torchaudio::_lfilter_core_loop": _lfilter_core_loop,
    "torchaudio::_overdrive_core_loop": _overdrive_core_loop,
    "torchaudio::forced_align": None,
    "torchaudio::rnnt_loss_forward": None,
}
