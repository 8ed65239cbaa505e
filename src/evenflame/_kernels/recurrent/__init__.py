"""One direction of one recurrent layer."""

from evenflame._kernels.recurrent.cells import CELLS, Cell
from evenflame._kernels.recurrent.layer import History, Weights, recur, recur_backward
from evenflame._kernels.recurrent.timeline import Timeline
