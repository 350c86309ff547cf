"""Cases in words."""

from collections.abc import Iterable, Mapping

from kerncheck.cases.case import SHAPE_ONLY, Case
from kerncheck.cases.layouts import ABSENT
from kerncheck.cases.values import WORDING, as_made, drawn_arguments, formats_of, is_describable
from kerncheck.errors import OutsideDomain
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.roles import GRAD_OUTPUT, parameter_of

MOST_SHOWN = 6


def either(words: Iterable[str], conjunction: str = "or") -> str:
    *others, last = list(words) or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}{'es' if noun.endswith('ch') else 's'}"


def describe(op: Op, case: Case, settings: Mapping[str, object] | None = None) -> str:
    """As `x f32[1, 1026], dim=1, index i64[1026], BLOCK_N=1024`."""
    return ", ".join(_parts(op, case, settings or {}).values())


def difference(
    op: Op,
    case: Case,
    settings: Mapping[str, object],
    other: Case,
    other_settings: Mapping[str, object],
) -> str:
    """What is different in `other`, as `index i64[1025]`."""
    if case.format != other.format and (case.form, case.shapes) == (other.form, other.shapes):
        return other.format
    ours, theirs = _parts(op, case, settings), _parts(op, other, other_settings)
    changes = [
        f"{text} contiguous" if name in case.layouts and name not in other.layouts else text
        for name, text in theirs.items()
        if ours.get(name) != text and (name not in settings or case.config != other.config)
    ]
    gone = {"values": "ordinary values", "out": "out contiguous", "tuning": "one config"}
    gone[GRAD_OUTPUT] = "the incoming gradient contiguous"
    changes += [gone.get(name, f"no {name}") for name in ours if name not in theirs]
    return ", ".join(changes) or f"config {other.config}"


def _short_values(op: Op, case: Case) -> dict[str, str]:
    """Offsets and lengths say more than their shapes do."""
    if not (op.structures or op.make) or case.values == SHAPE_ONLY or not is_describable(case):
        return {}
    try:
        drawn = drawn_arguments(op, case)
    except OutsideDomain:
        return {}
    attrs = {n: f"={it!r}" for n, it in drawn.items() if n not in (*case.shapes, *case.attrs)}
    return ({} if op.make else attrs) | {
        name: f" = {drawn[name].tolist()}"
        for name in case.shapes
        if drawn[name].dtype.kind == "i" and 0 < drawn[name].size <= MOST_SHOWN
    }


def _parts(op: Op, case: Case, settings: Mapping[str, object]) -> dict[str, str]:
    case, formats, shown = as_made(op, case), formats_of(op, case), _short_values(op, case)
    parts = {f"size of {it}": f"{it}={n}" for it, n in case.sizes.items() if op.make}
    for parameter in op.signature.parameters:
        if parameter in case.attrs:
            parts[parameter] = f"{parameter}={case.attrs[parameter]!r}"
        if parameter in (*op.module_state, *op.draws):
            continue
        for name in (name for name in case.shapes if parameter_of(name) == parameter):
            layout = f" {case.layouts[name]}" if name in case.layouts else ""
            parts[name] = f"{name} {formats[name]}{list(case.shapes[name])}{layout}"
        if parameter in shown:
            parts[parameter] = f"{parts.get(parameter, parameter)}{shown[parameter]}"
    if layout := case.layouts.get("out", ""):
        parts["out"] = "no out" if layout == ABSENT else f"out {layout}"
    if layout := case.layouts.get(GRAD_OUTPUT, ""):
        parts[GRAD_OUTPUT] = f"the incoming gradient {layout}"
    if case.values not in ("normal", SHAPE_ONLY):
        parts["values"] = WORDING.get(case.values, case.values)
    if case.config is None:
        parts["tuning"] = "autotuning"
    return parts | {name: f"{name}={value}" for name, value in settings.items()}
