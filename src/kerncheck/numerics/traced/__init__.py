"""Error budgets derived from a function of torch tensors. `docs/judging.md` gives the method."""

from collections.abc import Callable, Mapping, Sequence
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
    gradients: int = 0
    """How many of the outputs, the last ones, are gradients."""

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
        graph, is_probe = self._graph(candidate), candidate.probe is not None
        from kerncheck.numerics.traced.verdict import assess

        return self._judged(graph, lambda it: assess(it, gots, candidate.precision, is_probe))

    def assess_logic(self, wides: Sequence[Array], candidate: Candidate) -> list[AccuracyResult]:
        graph = self._graph(candidate)
        from kerncheck.numerics.traced.logic import assess_logic

        return self._judged(graph, lambda it: assess_logic(it, wides))

    def _judged(
        self, graph: "Graph", judge: Callable[["Graph"], list[AccuracyResult]]
    ) -> list[AccuracyResult]:
        """Gradients that fail are judged again under each other rule for ties."""
        from kerncheck.numerics.traced.ties import with_other_tie_rules, with_torchs_tie_rule

        graph = with_torchs_tie_rule(graph, self.gradients) if self.gradients else graph
        with graph.threads_for_replays():
            found = judge(graph)
            first = len(found) - self.gradients
            if any(it.failed for it in found[first:]):
                for other in with_other_tie_rules(graph):
                    gradients = judge(other)[first:]
                    if not any(it.failed for it in gradients):
                        return found[:first] + gradients
            return found

    def _graph(self, candidate: Candidate) -> "Graph":
        require_extra("torch")
        from kerncheck.numerics.traced.known_bugs import with_bug
        from kerncheck.numerics.traced.recorder import record

        graph = record(candidate.definition, candidate.args)
        return with_bug(graph, self.bug) if self.bug else graph

    def known_bugs(self) -> Mapping[str, Accuracy]:
        from kerncheck.numerics.traced.known_bugs import KNOWN_BUGS

        return {text: replace(self, bug=text) for text in KNOWN_BUGS}
