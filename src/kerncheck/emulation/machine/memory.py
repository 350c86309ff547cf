"""The regions that one launch can reach, and what to say of an access that leaves them.

A pointer's tag keeps its origin, lane by lane, through selections, casts and every other operation.
"""

import mmap
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import numpy as np

from kerncheck.emulation.machine.program import Uses
from kerncheck.emulation.machine.state import MOST_REGIONS, TAG_SHIFT
from kerncheck.tracing.sites import Site
from kerncheck.tracing.trace import WRAP_LIMIT, Fault, Kind, Region, Unjudged

_NOWHERE = Region("", 0, 0)

Extent = tuple[int, int]


class Members(NamedTuple):
    """Which elements of its region a view with gaps has."""

    flags: np.ndarray
    """A byte for each, and a vector's worth to spare."""
    shift: int
    """From a byte's offset to its element."""


class Faulty(Exception):
    """The running instruction ends the launch."""

    def __init__(self, kind: Kind, text: str, limit: str = "", heading: str = "") -> None:
        self._kind, self._text, self.limit, self._heading = kind, text, limit, heading

    def at(self, site: Site) -> Fault:
        message = f"line {site.line} {self._text}"
        return Fault(self._kind, message, str(site), limit=self.limit, heading=self._heading)


class Allocations(Protocol):
    """The memory that a kernel may reach by address, without having it as an argument."""

    def holding(self, address: int) -> Region | None: ...

    def is_exposed(self, region: Region) -> bool:
        """Whether the launcher has taken an address in it."""

    def storage_of(self, region: Region) -> Region: ...


class Memory:
    def __init__(self, allocations: Allocations, indirect_uses: Uses) -> None:
        self._allocations, self._indirect_uses = allocations, indirect_uses
        self.is_huge = False
        """Whether a 32-bit offset that wraps could land inside a region again."""
        self.regions, self.uses = [_NOWHERE], [indirect_uses]  # Tag 0 is for an unknown origin.
        self.members: dict[int, Members] = {}
        """By tag, for the regions that have gaps."""
        self.marks: dict[int, int] = {}
        """By tag, the distance from a byte to its mark, for the regions that have them."""
        self._joined: dict[int, Extent] = {}

    def extent(self, tag: int) -> Extent:
        """That of the region, together with any that `join_overlaps` has joined to it."""
        return self._joined.get(tag) or self.regions[tag][1:]

    def join_overlaps(self) -> None:
        """Views that overlap can race with each other, and so need one shadow."""
        group: list[int] = []
        start = stop = 0
        for tag in sorted(range(1, len(self.regions)), key=lambda it: self.regions[it].start):
            region = self.regions[tag]
            if region.start >= stop:
                group, start = [], region.start
            group.append(tag)
            stop = max(stop, region.stop)
            self._joined |= dict.fromkeys(group, (start, stop))

    def add(self, region: Region, uses: Uses) -> int:
        """What to add to an address in the region to make a pointer of it."""
        tag = len(self.regions)
        if tag == MOST_REGIONS:
            raise Unjudged(f"one launch reaches more than {MOST_REGIONS - 1} tensors")
        self.regions.append(region)
        self.uses.append(uses)
        self.is_huge |= region.stop - region.start > 2**31
        return tag << TAG_SHIFT

    def pointers(self, addresses: np.ndarray, uses: Uses | None = None) -> np.ndarray:
        """Integers as pointers, each into the region that holds its address, if any does."""
        addresses = addresses.view(np.uint64)
        tags = np.zeros(addresses.shape, np.uint64)
        pending = np.ones(addresses.shape, bool)
        while pending.any():
            address = int(addresses[pending].min())
            tag = self._tag_holding(address, uses or self._indirect_uses)
            in_region = pending & (addresses <= max(address, self.regions[tag].stop - 1))
            tags[in_region] = tag
            pending &= ~in_region
        return np.asarray(addresses + (tags << TAG_SHIFT))

    def resolve(self, pointers: np.ndarray, size: int, verb: str, site: Site) -> np.ndarray:
        """The pointers of a stray access, with tags that make it a sound one. Else it is faulty."""
        if (is_untagged := _tags(pointers) == 0).any():
            pointers = np.where(is_untagged, self.pointers(_addresses(pointers)), pointers)
        tags = _tags(pointers)
        for tag in np.unique(tags).tolist():
            group = pointers[tags == tag]
            if self._holds(tag, group, size):
                continue
            # A launcher that takes two addresses may pass one as an offset from the other.
            moved = (
                self.pointers(_addresses(group), self.uses[tag]) if self._is_exposed(tag) else group
            )
            other = int(_tags(moved)[0])
            if not (self._is_exposed(other) and self._holds(other, moved, size)):
                raise self.describe(tag, group, size, verb, site)
            pointers[tags == tag] = moved
        return pointers

    def widened(self, pointers: np.ndarray, size: int, verb: str, site: Site) -> np.ndarray:
        """As `resolve`, but each pointer may reach all of its view's storage."""
        tags = _tags(pointers)
        for tag in {*np.unique(tags).tolist()} & {*range(1, len(self.regions))}:
            whole = self._allocations.storage_of(self.regions[tag])
            if whole not in self.regions:
                self.add(whole, self.uses[tag])
            tagged = _addresses(pointers) + np.uint64(self.regions.index(whole) << TAG_SHIFT)
            pointers = np.where(tags == tag, tagged, pointers)
        return self.resolve(pointers, size, verb, site)

    def refuse_wrapped(
        self, pointers: np.ndarray, meant: np.ndarray, active: np.ndarray, verb: str
    ) -> np.ndarray:
        """`meant` is what 64-bit offsets give. Fails if that is another place in its region."""
        meant = meant[active & (meant != pointers)]
        tags, addresses = _tags(meant), _addresses(meant)
        for tag, region in enumerate(self.regions if meant.size else ()):
            if ((tags == tag) & (addresses >= region.start) & (addresses < region.stop)).any():
                why = f"because its 32-bit offset into {name_of(region)} has wrapped"
                heading = "wrapped offset"
                raise Faulty("launch-limit", f"{verb} the wrong place, {why}", WRAP_LIMIT, heading)
        return active

    def _holds(self, tag: int, pointers: np.ndarray, size: int) -> bool:
        if not 0 < tag < len(self.regions) or (_tags(pointers) != tag).any():
            return False
        region, addresses = self.regions[tag], _addresses(pointers).view(np.int64)
        is_inside = addresses.min() >= region.start and addresses.max() <= region.stop - size
        return bool(
            is_inside and not (addresses % size).any() and not self._in_gaps(tag, addresses)
        )

    def _in_gaps(self, tag: int, addresses: np.ndarray) -> bool:
        if not (members := self.members.get(tag)):
            return False
        return not members.flags[addresses - self.regions[tag].start >> members.shift].all()

    def _is_exposed(self, tag: int) -> bool:
        return 0 < tag < len(self.regions) and self._allocations.is_exposed(self.regions[tag])

    def _tag_holding(self, address: int, uses: Uses) -> int:
        for tag, region in enumerate(self.regions):
            if region.start <= address < region.stop:
                return tag
        if (found := self._allocations.holding(address)) is None:
            return 0
        for tag, region in enumerate(self.regions):
            if (region.start, region.stop) == (found.start, found.stop):
                return tag
        return self.add(found, uses) >> TAG_SHIFT

    def describe(self, tag: int, pointers: np.ndarray, size: int, verb: str, site: Site) -> Faulty:
        """What is wrong with an access to these pointers, all of one region."""
        addresses = _addresses(pointers).view(np.int64)
        # In the first page it is a null pointer. Elsewhere it may be a real allocation's.
        if tag == 0 and addresses.min() >= mmap.PAGESIZE:
            raise Unjudged(f"{site}: {verb} an address that belongs to no tensor known here")
        if not 0 < tag < len(self.regions):
            return Faulty("out-of-bounds", f"{verb} far outside every tensor")
        region = self.regions[tag]
        name = name_of(region)
        past = -((region.stop - int(addresses.max()) - size) // size)
        before = -((int(addresses.min()) - region.start) // size)
        if past > 0:
            return Faulty("out-of-bounds", f"{verb} {_elements(past)} past the end of {name}")
        if before > 0:
            return Faulty("out-of-bounds", f"{verb} {_elements(before)} before the start of {name}")
        if self._in_gaps(tag, addresses):
            return Faulty("out-of-bounds", f"{verb} the gaps between the elements of {name}")
        text = f"{verb} {name} at an address that is not a multiple of {size} bytes"
        return Faulty("crash", text, heading="misaligned access")


def name_of(region: Region) -> str:
    return f"`{region.name}`" if region.name else "a tensor that it got by address"


def contents(region: Region) -> np.ndarray:
    """Its bytes, in place."""
    size = region.stop - region.start
    interface = {"data": (region.start, False), "shape": (size,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=interface)) if size else np.empty(0, "u1")


def _tags(pointers: Any) -> Any:
    # To the nearest, since a pointer that has gone below address 0 borrows from its tag.
    return (pointers + (1 << TAG_SHIFT - 1)) >> TAG_SHIFT


def _addresses(pointers: np.ndarray) -> np.ndarray:
    addresses: np.ndarray = pointers - (_tags(pointers) << TAG_SHIFT)
    return addresses


def _elements(count: int) -> str:
    return "1 element" if count == 1 else f"{count} elements"
