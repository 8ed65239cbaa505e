"""The recurrent operators and dropout, under the name through which PyTorch's own layers call them."""

from evenflame import dropout, gru, lstm, rnn_relu, rnn_tanh

__all__ = ["dropout", "gru", "lstm", "rnn_relu", "rnn_tanh"]
