"""Makes a bundle's calls again."""

from dataclasses import replace

from kerncheck.cases.call import sampled_if_large
from kerncheck.cases.cuts import case_of
from kerncheck.engine.budget import SAMPLED_STEPS
from kerncheck.engine.case_run import CaseRun, judge
from kerncheck.engine.case_runner import observe_sampled
from kerncheck.engine.wide import reconsidered
from kerncheck.errors import UsageError
from kerncheck.numerics.precision import Precision
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.roles import parameter_of
from kerncheck.runners.runner import Runner
from kerncheck.storage.bundle import Bundle

ATTEMPTS = {"race": 20}
STEPS = 1_200_000
"""Of the executor: enough for any case that a thorough check could have saved."""


def replay(bundle: Bundle, op: Op, runner: Runner, fresh_process: bool = False) -> CaseRun:
    """A failure that comes by chance is given several chances."""
    subject, observe = (
        bundle.subject,
        runner.observe_in_fresh_process if fresh_process else runner.observe,
    )
    calls = bundle.calls_of(op)
    for call in calls:
        own = call.arguments.keys() - {*(op.convention.grad_outputs if op.convention else ())}
        for name in {*map(parameter_of, own)} ^ op.signature.parameters.keys():
            raise UsageError(f"the bundle's arguments and those of {op.name} differ in {name!r}")
        op.check(op.complete(call.arguments))
        given = [name for name in op.operands if name in call.operands and name not in op.draws]
        missing = [name for name in given if name not in runner.binding.names]
        if missing:
            raise UsageError(
                f"the bundle has {missing[0]}, for which {runner.name} has no parameter"
            )
    case = case_of(op, calls[-1].arguments)
    is_sampled = bool(case and sampled_if_large(op, case).is_sampled)
    calls = [replace(call, is_sampled=is_sampled) for call in calls]
    for _ in range(ATTEMPTS.get(subject.kind, 1)):
        observation = (
            observe_sampled(observe, calls, SAMPLED_STEPS) if is_sampled else observe(calls, STEPS)
        )
        assert observation
        precision = Precision.of(subject.precision, subject.slack)
        case_run = judge(op, calls, observation, precision, subject.probe)
        case_run = reconsidered(case_run, lambda wide: observe(wide, STEPS))
        if case_run.faults:
            break
    return case_run
