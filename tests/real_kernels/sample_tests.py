"""A pytest plugin that cuts a GPU's test suite to what a small machine has time and memory for.

Of each test function it keeps one case, drawn from the first few, which are usually the smallest.
"""

import random
import resource
from collections import defaultdict

FIRST, MOST_MEMORY = 3, 10 << 30


def pytest_configure():
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))


def pytest_collection_modifyitems(items):
    cases = defaultdict(list)
    for item in items:
        cases[item.nodeid.partition("[")[0]].append(item)
    items[:] = (random.Random(name).sample(own[:FIRST], 1)[0] for name, own in cases.items())
