"""Each kind of structured input draws only valid values, and has its telling patterns."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from kerncheck.errors import UsageError
from kerncheck.ops.base.form import Form
from kerncheck.ops.base.roles import Draw
from kerncheck.reference.inputs import Input, parsed, written
from kerncheck.reference.structures import KINDS, counts


def is_index(values, size):
    return all(0 <= it < size for it in values)


def is_distinct(values, size):
    return is_index(values, size) and len(set(values)) == len(values)


# What each means, written apart from its own `holds`.
RULES = {
    "offsets N": lambda v, n: v[0] == 0 and v[-1] == n and v == sorted(v),
    "starts N": lambda v, n: v[0] == 0 and v[-1] <= n and v == sorted(v),
    "ends N": lambda v, n: v[0] >= 0 and v[-1] == n and v == sorted(v),
    "parts N": lambda v, n: min(v) >= 0 and sum(v) == n,
    "parts N; 2..9": lambda v, n: 2 <= min(v) <= max(v) <= 9 and sum(v) == n,
    "lengths N": lambda v, n: is_index(v, n + 1),
    "lengths N; 1..": lambda v, n: min(v) > 0 and max(v) <= n,
    "index N": is_index,
    "index N; distinct": is_distinct,
    "index N; distinct rows": is_distinct,
    "index N; sorted": lambda v, n: is_index(v, n) and v == sorted(v),
    "index N; distinct; sorted": lambda v, n: is_distinct(v, n) and v == sorted(v),
}


def structure_of(words):
    return Input.of("it", f"K; {words}").structure


def drawn(structure, count, sizes, pattern, seed=0):
    rng = np.random.default_rng(seed)
    draw = Draw(pattern, rng, {"it": (count,)}, {"it": "i64"}, {}, None, sizes, seed)
    return structure.draw(draw, "it").reshape(count)


def test_every_kind_has_a_rule_here():
    assert {type(structure_of(it)) for it in RULES} == set(KINDS.values())


@pytest.mark.parametrize("words", RULES)
@given(count=st.integers(1, 12), size=st.integers(0, 70), seed=st.integers(0, 99))
def test_values_are_valid_in_every_pattern(words, count, size, seed):
    structure = structure_of(words)
    assume(structure.fits((count,), {"N": size}))
    for pattern in ("normal", *structure.PATTERNS):
        values = drawn(structure, count, {"N": size}, pattern, seed)
        assert RULES[words](values.tolist(), size), (pattern, values)


@pytest.mark.parametrize("words", RULES)
@given(values=st.lists(st.integers(-1, 4), min_size=1, max_size=4), size=st.integers(0, 5))
def test_it_knows_valid_values(words, values, size):
    assert structure_of(words).holds(np.array(values), size) == RULES[words](values, size)


@pytest.mark.parametrize("words", ["parts N", "lengths N"])
@given(seed=st.integers(0, 99))
def test_patterns_are_what_they_say(words, seed):
    def lengths(pattern):
        return sorted(drawn(structure_of(words), 6, {"N": 600}, pattern, seed))

    assert lengths(counts.EMPTY)[0] == 0 < lengths(counts.EMPTY)[-1]
    assert 1 in lengths(counts.SINGLE)
    assert lengths(counts.LONG)[-2] < 4 < 500 < lengths(counts.LONG)[-1]


def test_lengths_lie_around_pages_of_any_size():
    structure, sizes = structure_of("lengths W*S"), {"W": 4, "S": 24}
    seen = {n for seed in range(40) for n in drawn(structure, 9, sizes, counts.EDGES, seed)}
    assert {23, 24, 25, 48, 63, 64, 65} <= seen


@given(st.integers(1, 9), st.integers(1, 9))
def test_a_product_of_dimensions_is_found_from_shapes(groups, heads):
    form, sizes = Form({"q": "G*H", "k": "H"}), {"G": groups, "H": heads}
    assert form.match({"q": (groups * heads,), "k": (heads,)}) == sizes


def test_inputs_are_written_as_they_are_read():
    given = {f"x{at}": f"K; {words}; i32" for at, words in enumerate(RULES)}
    given |= {"xs": ["M N", "K N; f32"], "axes": [[0], [0, 1], []], "n": "= N", "m": "longest x0"}
    assert parsed(written(parsed(given))) == parsed(given)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("B; offsets", "expected one of 'offsets N'"),
        ("B; distinct", "expected one of"),
        ("B; parts T; sorted", "expected one of"),
        ("B; parts T; f32", "expected an integer format"),
        ("B; lengths L; also -1", "expected lengths of 0 or more"),
        ("B; 1..", "no upper end"),
    ],
)
def test_a_bad_declaration_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        Input.of("it", text)
