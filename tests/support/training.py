"""Judges what the examples print."""

import re


def assert_it_learns(output):
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0] / 4, output


def assert_two_ranks_agree(output):
    ranks, digests = zip(*re.findall(r"rank (\d) of 2 has the weights (\w+)", output), strict=True)
    assert sorted(ranks) == ["0", "1"] and len(set(digests)) == 1, output
    assert_it_learns(output)
