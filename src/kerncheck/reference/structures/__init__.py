"""The kinds of structured input. Each implements `ops.base.structure.Structure`."""

from kerncheck.ops.base.structure import Structure
from kerncheck.reference.structures.distinct import Distinct, DistinctRows
from kerncheck.reference.structures.indices import Indices
from kerncheck.reference.structures.lengths import Lengths
from kerncheck.reference.structures.offsets import Ends, Offsets, Starts
from kerncheck.reference.structures.parts import Parts
from kerncheck.reference.structures.sorted import Sorted, SortedDistinct

_KINDS = (
    Offsets,
    Starts,
    Ends,
    Parts,
    Lengths,
    Indices,
    Distinct,
    DistinctRows,
    Sorted,
    SortedDistinct,
)
KINDS: dict[str, type[Structure]] = {it.WORDS: it for it in _KINDS}
