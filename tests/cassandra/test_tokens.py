import random
from itertools import pairwise

from lakefeed.cassandra.source.tokens import RING, remaining


def test_any_savepoints_and_what_remains_cover_the_ring_once():
    pick = random.Random(1)
    for _ in range(200):
        done = []
        for _ in range(3):
            ranges = remaining(done, pick.randint(1, 40))
            whole = sorted(done + ranges)
            assert (whole[0].after, whole[-1].upto) == RING
            assert all(left.upto == right.after for left, right in pairwise(whole))
            begun = pick.sample(ranges, len(ranges) // 2)
            done += [
                part._replace(upto=pick.choice([part.upto, pick.randint(part.after + 1, part.upto)])) for part in begun
            ]
