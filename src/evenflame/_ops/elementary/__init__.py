"""Elementary and special functions of each element. docs/accuracy.md states their errors."""

from evenflame._ops.elementary import exponentials, gamma, gaussian, powers, remainders, representation, trigonometry
