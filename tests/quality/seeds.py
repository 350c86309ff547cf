"""`make quality` checks each specimen with five seeds, and `make test` with the recorded one."""

import pytest

RECORDED_SEED = 1
SEEDS = [pytest.param(it, marks=[pytest.mark.long] * (it != RECORDED_SEED)) for it in range(5)]
