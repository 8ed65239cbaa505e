import itertools

import pytest

from evenflame.utils.data import DistributedSampler


def test_ranks_share_one_shuffle_for_each_epoch():
    def indices(epoch):
        samplers = [DistributedSampler(range(20), 3, rank, seed=5) for rank in range(3)]
        for sampler in samplers:
            sampler.set_epoch(epoch)
        return [index for turn in zip(*samplers, strict=True) for index in turn]

    assert sorted(indices(0)[:20]) == list(range(20)) and indices(0)[20:] == indices(0)[:1]
    assert indices(0) == indices(0) != indices(1)


@pytest.mark.peers
def test_unshuffled_indices_are_pytorchs(torch):
    for length, rank, drop_last in itertools.product([1, 2, 9, 10], range(3), [False, True]):
        kinds = DistributedSampler, torch.utils.data.DistributedSampler
        ours, theirs = (kind(range(length), 3, rank, shuffle=False, drop_last=drop_last) for kind in kinds)
        assert (list(ours), len(ours)) == (list(theirs), len(theirs))
