"""Tensor's operator methods. The operator table fills this class, and `methods.pyi` lists the result."""


class Methods:
    __slots__ = ()
