"""Streams and events. Work runs as it is queued, so each has always finished."""

import time
from contextlib import nullcontext
from typing import Any, Self

import torch

from kerncheck.emulation.fake_cuda.skip_reasons import needs_gpu

DEVICE = torch.device("cuda", 0)


class Guard(nullcontext[None]):
    """There is one device, and every stream is alike, so there is nothing to switch to."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()


class _Finished:
    device = DEVICE

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def query(self) -> bool:
        return True

    def synchronize(self, *others: object, **named: object) -> None:
        pass


class Event(_Finished):
    cuda_event, seconds = 0, None
    wait = _Finished.synchronize

    def record(self, stream: object = None) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end_event: Self) -> float:
        needs_gpu("the time between two events")


class Stream(_Finished):
    device_index = cuda_stream = stream_id = priority = 0
    wait_stream = wait_event = __exit__ = _Finished.synchronize

    def __enter__(self) -> Self:
        return self

    def record_event(self, event: Any = None) -> Any:
        event = event or Event()
        event.record(self)
        return event
