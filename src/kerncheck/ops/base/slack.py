"""Finds the outputs that `slack` names."""

from collections.abc import Mapping

from kerncheck.errors import require_known
from kerncheck.ops.base.op import Op
from kerncheck.options import ALL_OUTPUTS


def slack_by_output(op: Op, slack: Mapping[str, float]) -> list[float]:
    """An output that a reference returns in a dict goes by its key too."""
    places = {name: at for at, name in enumerate(op.outputs)}
    if (known := op.convention) and len(known.keys) == known.returned == len(known.echoed):
        places |= {str(key): at for at, key in enumerate(known.keys)}
    require_known("output in slack:", places, *sorted(slack.keys() - {ALL_OUTPUTS}))
    factors = [slack.get(ALL_OUTPUTS, 1.0)] * len(op.outputs)
    for name in slack.keys() & places.keys():
        factors[places[name]] = slack[name]
    return factors
