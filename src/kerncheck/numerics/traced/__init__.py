"""Error budgets derived from a function of torch tensors. `docs/judging.md` gives the method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from kerncheck.errors import require_extra
from kerncheck.formats import Array, Format
from kerncheck.numerics.accuracy import Accuracy, AccuracyResult, Arguments, Candidate, Definition

if TYPE_CHECKING:
    from kerncheck.numerics.traced.graph import Graph


@dataclass(frozen=True)
class Traced(Accuracy):
    """The definition takes torch tensors. Its budget follows from the operators that it calls."""

    bug: str = ""
    """The name of a known bug to inject into the definition, to see if a kernel matches it."""

    takes_torch = may_use_tf32 = is_data_dependent = allows_rearranging = judges_logic = True

    def __str__(self) -> str:
        return "the budget that its steps give"

    def patterns(self, fmt: Format, attrs: Arguments) -> list[str]:
        return []  # Each such operator lists the special values that it must preserve.

    def evaluate(self, definition: Definition, args: Arguments) -> Any:
        require_extra("torch")
        from kerncheck.numerics.traced.recorder import record

        results = record(definition, args).exact_results()
        return results[0] if len(results) == 1 else results

    def assess_each(self, gots: Sequence[Array], candidate: Candidate) -> list[AccuracyResult]:
        graph = self._graph(candidate)
        from kerncheck.numerics.traced.verdict import assess

        with graph.threads_for_replays():
            return assess(graph, gots, candidate.precision, is_probe=candidate.probe is not None)

    def assess_logic(self, wides: Sequence[Array], candidate: Candidate) -> list[AccuracyResult]:
        graph = self._graph(candidate)
        from kerncheck.numerics.traced.logic import assess_logic

        with graph.threads_for_replays():
            return assess_logic(graph, wides)

    def _graph(self, candidate: Candidate) -> "Graph":
        require_extra("torch")
        from kerncheck.numerics.traced.known_bugs import with_bug
        from kerncheck.numerics.traced.recorder import record

        graph = record(candidate.definition, candidate.args)
        return with_bug(graph, self.bug) if self.bug else graph

    def known_bugs(self) -> Mapping[str, Accuracy]:
        from kerncheck.numerics.traced.known_bugs import KNOWN_BUGS

        return {text: replace(self, bug=text) for text in KNOWN_BUGS}
