from evenflame.autograd import Variable

__all__ = ["Variable"]
