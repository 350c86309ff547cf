"""The sizes that a plan tries, each with the kind of bug that it is there to find.

Most lie a little past a power of two, so that tiles of any size leave a partial one at the end.
"""

LADDER = sorted(
    {*range(19), 24, 40, 100, 1000, 3000, 5000, 10000, 16387, 32768, 32771, 65535, 65536, 65539}
    | {3 << power for power in range(4, 13)}
    | {(1 << power) + step for power in range(5, 14) for step in (-1, 0, 1, 2)}
)
"""Where a kernel with unknown tiles may change path: around powers of two, and between them."""

PAST_A_TILE, PAST_16_BITS = 4099, 65539
"""Longer than any usual tile; and than a 16-bit index, or the second axis of a CUDA grid."""
PAST_A_GRID, PAST_F32 = (1 << 20) + PAST_A_TILE, (1 << 24) + 4
"""Longer than a capped grid covers in one pass; and than the integers that f32 holds exactly."""
LONG = 5000
"""Beside a longer axis the others are cut to 2, to keep the case cheap."""

FOR_EACH_FORMAT = (0, 1, 2051, PAST_A_TILE, 33000)
"""Empty and trivial; past the integers that f16 holds; past a tile; and past those of i16."""
FOR_EACH_INDEX_FORMAT = (259, PAST_16_BITS)
"""Just too long for an index that is cut to 8 bits, or to 16."""

ALIGNED = (2, 4, 8, 16, 32, 64, 128, 256)
"""For all inner axes at once. These take the fast paths that need no mask."""
RAGGED = (17, 33, 65, 130, 259)
"""The same, with a partial tile along each. Every axis is 2 longer than the last, to tell them
apart."""
OBLONG = ((131, 67), (1027, 35), (PAST_A_TILE, 18), (515, 259), (1024, 64))
"""For two axes, with more tiles along one: a swapped grid axis or stride then shows."""
LARGE_SQUARE = 1030
"""For the last two axes: over a million elements, where kernels switch to their largest tiles."""

STRIDED_ALIGNED, STRIDED_RAGGED, STRIDED_LONG = 64, (37, 67, 131), (1, 1, 1031, 4100)
"""With a layout. An axis of one element has a meaningless stride, so it is drawn twice as often."""

SUMMED = (259, 1024, PAST_A_TILE, 10000, 33000)
"""For exact probes: too many terms for a sum in bf16, then in f16, then for a split reduction."""
FOR_EACH_PATTERN, FOR_OWN_PATTERNS = (1031,), (1031, 8209)
"""Special values in a second tile. An operator's own also go past the longest one-tile rows."""
FOR_SPIKES = (*((1 << power) + 1 for power in range(8, 17)), 1024, 3000, 8192, 10000)
"""A last tile with one element, a whole one, or neither."""
FOR_INDEX_COUNTS = (1, 35, 259, 1031)
"""Along one axis of an index, while the axis that it points into grows too."""
FOR_STRUCTURES = ((2, 35), (3, 200), (5, 515), (9, 300), (35, 1031))
"""How many sequences there are, and the size that they refer to."""
