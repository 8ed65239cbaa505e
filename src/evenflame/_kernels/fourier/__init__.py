"""The FFT. Vectors run across lines, or along one if there are few, and a line's arithmetic is the same either way.

passes       Stockham's mixed-radix transform
transform    what surrounds it: reading and writing lines, real lines at half the cost, and Bluestein's method
"""

from evenflame._kernels.fourier.transform import fourier
