"""The skeleton of row-wise kernels: reductions, softmax, norms and scans.

A line is a row in the general sense: all the elements that differ only in some run of adjacent dimensions.
A body is written once, for one line, and runs with its vectors either along the line or across several:

def centre(line: Line, out: Track, x: Track) -> None:
    mean = line.mean(lambda at: x[at])
    for at in line:
        out[at] = x[at] - mean

map_lines(plan, centre, [out], [x], dims=(2, 3))
"""

from evenflame._kernels.lines.folds import GREATEST, LEAST, PRODUCT, ROUGH_GREATEST, SUM, Fold
from evenflame._kernels.lines.launch import map_lines
from evenflame._kernels.lines.walks import BLOCK, Line, Track
