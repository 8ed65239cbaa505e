"""Optimizers, and schedules for their learning rates."""

from evenflame.optim import lr_scheduler, swa_utils
from evenflame.optim._adafactor import Adafactor
from evenflame.optim._muon import Muon
from evenflame.optim.adadelta import Adadelta
from evenflame.optim.adagrad import Adagrad
from evenflame.optim.adam import Adam
from evenflame.optim.adamax import Adamax
from evenflame.optim.adamw import AdamW
from evenflame.optim.asgd import ASGD
from evenflame.optim.lbfgs import LBFGS
from evenflame.optim.nadam import NAdam
from evenflame.optim.optimizer import Optimizer
from evenflame.optim.radam import RAdam
from evenflame.optim.rmsprop import RMSprop
from evenflame.optim.rprop import Rprop
from evenflame.optim.sgd import SGD
from evenflame.optim.sparse_adam import SparseAdam

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "lr_scheduler",
    "swa_utils",
]
