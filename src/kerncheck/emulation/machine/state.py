"""What Python and the running instructions share."""

import ctypes
from ctypes import c_int64, c_uint32, c_uint64
from enum import IntEnum
from typing import Any

from kerncheck import simd
from kerncheck.simd.control import as_index

LANES = 16
TAG_SHIFT = 52
"""A pointer is a host address, with the number of the region that it came from above this bit."""
MOST_REGIONS, MOST_ARGUMENTS, MOST_EVENTS = 1 << 64 - TAG_SHIFT, 4096, 256
DROPS_STRAYS = 1 << 32
"""In an access's word of coverage. Its stray lanes are then left out, without a stop."""


class Status(IntEnum):
    """Why the machine has returned to Python."""

    DONE = 0
    LIMIT = 1
    """It has spent its share of the budget, or filled the table of epochs."""
    WAITING = 2
    STRAY = 3
    """An access is outside the region of its pointer's tag, or misaligned."""
    CALL = 4
    FAILED = 5
    RACING_READ = 6
    UNSAVED = 7
    """A store is about to change a chunk of memory that has no backup."""


class Tracking(IntEnum):
    OFF = 0
    ON = 1
    RERUN = 2
    """The shadows are those of an earlier run of the launch, and stay as they are."""


class Cause(IntEnum):
    """Why a value is undefined. Each has its own twin of the frame, and this is its number."""

    MASKED = 1
    FALSE_HINT = 2
    POISON = 3
    RACE = 4
    UNINITIALISED = 5
    UNWRITTEN = 6
    """In a block's own memory or registers."""
    ABSENT = 7
    """Read from a lane that is not there."""


class TwinHeader(ctypes.Structure):
    """At the start of a twin. The real frame leaves the same bytes unused."""

    _fields_ = (
        ("distance", c_int64),  # From the real frame.
        ("source", c_int64),  # The probe that last made an undefined value for this twin.
    )


class RegionEntry(ctypes.Structure):
    _fields_ = (
        ("origin", c_uint64),  # A tagged pointer to its first byte.
        ("size", c_int64),
        ("members", c_int64),  # For a view with gaps, the address of a byte for each element.
        ("member_shift", c_int64),  # From a byte's offset to its element.
        ("marks", c_int64),  # From a byte to its mark. See `uninitialised`.
        ("flag", c_int64),  # The locks that its atomics use, and whether it is shadowed or marked.
        ("shadow", c_int64),
        ("cell_shift", c_int64),  # From a byte's offset to its cell of the shadow.
        ("table_bytes", c_int64),  # Of each table in the shadow, or 0 if it has only the first.
    )


class State(ctypes.Structure):
    _fields_ = (
        # Python sets these for each launch, in one go.
        ("row", c_int64),
        ("seen", c_int64),  # The address of a word for each probe, in which coverage collects.
        ("frame_bytes", c_int64),  # The twins follow the real frame.
        ("twins", c_int64),  # A bit for each that is in use. See `checks`.
        ("tracking", c_int64),
        ("saved", c_int64),  # See `backups`.
        ("region_count", c_int64),
        ("grid_x", c_int64),
        ("grid_y", c_int64),
        ("grid_z", c_int64),
        ("program", c_int64),
        ("stop", c_int64),  # The first program that is not to be started.
        ("spent", c_int64),
        ("limit", c_int64),
        ("arguments", c_uint64 * MOST_ARGUMENTS),
        ("regions", RegionEntry * MOST_REGIONS),
        ("frame", c_int64),
        ("status", c_int64),
        ("began", c_int64),  # What had been spent when a program last began or ended.
        ("cheapest", c_int64),
        ("idle", c_int64),  # Polls since the program last changed memory.
        ("polled", c_int64),  # Polls since it began, or last let others run.
        ("unsaved", c_int64),  # The number of that chunk.
        ("touched", c_int64),  # The flags of the last access's regions.
        ("event_count", c_int64),
        ("events", c_int64 * MOST_EVENTS),
        # See `races`.
        ("probes", c_int64),
        ("polls", c_int64),
        ("epoch", c_int64),
        ("epoch_limit", c_int64),
        ("epochs", c_int64),
        ("own_epoch", c_int64),  # The first since the program began or was resumed.
        ("refreshed", c_int64),  # From which the program's cache has no older values.
        ("barriers", c_int64),
        ("exchanging", c_int64),  # The last program to load another of its lanes' stores, or -1.
        ("acquired", c_uint32 * LANES),
        ("released", c_uint32 * LANES * LANES),
    )


class Fields:
    """A structure, inside an instruction. A number reads as an i64, and an array as its address."""

    _layout: Any
    pointer: simd.Pointer

    def __init__(self, layout: type[ctypes.Structure], pointer: simd.Pointer) -> None:
        vars(self).update(_layout=layout, pointer=pointer)

    def __getattr__(self, name: str) -> Any:
        field = getattr(self._layout, name)
        place = self.pointer + field.offset
        return place.load(simd.i64) if field.size == simd.i64.itemsize else place

    def __setattr__(self, name: str, value: simd.Value | int) -> None:
        (self.pointer + getattr(self._layout, name).offset).store(as_index(value))
