"""Datasets, and loading them in batches."""

from evenflame.utils.data._utils.collate import default_collate, default_convert
from evenflame.utils.data._utils.worker import get_worker_info
from evenflame.utils.data.dataloader import DataLoader
from evenflame.utils.data.dataset import *
from evenflame.utils.data.distributed import DistributedSampler
from evenflame.utils.data.sampler import *
