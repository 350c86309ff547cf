import pytest

import kerncheck as kc


@pytest.fixture
def card():
    """The GPU that there is, or else CPU memory that stands in for one."""
    with kc.as_if_cuda():
        yield
