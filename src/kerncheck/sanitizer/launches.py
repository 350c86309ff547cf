"""Takes every Triton launch of a process, and records what each shows."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from kerncheck._compat import triton as compat
from kerncheck._compat.torch import no_function_modes
from kerncheck.emulation.targets import current_target
from kerncheck.emulation.triton.bound import Bound
from kerncheck.emulation.triton.compile_errors import CompileError, StaticAssertion
from kerncheck.emulation.triton.events import record_event
from kerncheck.emulation.triton.rules.hints import ASSUMPTION
from kerncheck.runners.triton.as_compiled import AsCompiled, BackEndError
from kerncheck.runners.triton.misfits import DOES_NOT_FIT, misfit
from kerncheck.runners.triton.routing import intercept, launch_emulated, stand_in
from kerncheck.runners.triton.tuning import Tuning
from kerncheck.sanitizer import examples, uninitialised
from kerncheck.sanitizer.findings import Suspect
from kerncheck.sanitizer.launcher import Ran, SanitizingLauncher
from kerncheck.sanitizer.log import Log
from kerncheck.sanitizer.tensors import UNRELIABLE, ProgramTensors
from kerncheck.sanitizer.triton_scene import TritonScene
from kerncheck.sanitizer.views import Views
from kerncheck.tracing.patches import Patches
from kerncheck.tracing.trace import Fault, Faulted, Stop, Trace

DOES_NOT_COMPILE = "does not compile"

_without_modes = no_function_modes.value


class Launches(Patches):
    def __init__(self, log: Log, tensors: ProgramTensors) -> None:
        super().__init__()
        self._log, self._tensors, self._gpu = log, tensors, current_target()
        self._trace, self._views, self._lock = Trace(), Views(tensors.restrided), threading.RLock()
        self._launcher = SanitizingLauncher(self._trace, self._views)
        self._run: Callable[[Bound, Any, bool], Any] = self._launcher.run
        if log.settings.back_end:
            self._run = AsCompiled(self._trace, self._run, {}, only_limits=False).run
        self._misfit: Suspect | None = None
        """It is a finding unless the next launch is of the same kernel, and fits."""
        self._on_launch = self.enter_context(examples.recording(log))
        self._routes = self.enter_context(Patches())
        stand_in(self, self._gpu, self._views)
        self.intercept()

    def intercept(self) -> None:
        """Anew, so that no library's wrapper remembers the config of an earlier launch."""
        self._routes.close()
        intercept(self._routes, compat.KERNEL_TYPES, self._launch, self._launch_tuned)

    def choose(self, kernel: str, configs: Sequence[Any]) -> Any:
        record, config = self._log.record, configs[self._log.settings.config % len(configs)]
        if len(configs) > 1:
            record.config_counts[kernel] = max(record.config_counts[kernel], len(configs))
            self._log.most_configs = max(self._log.most_configs, len(configs))
            record.configs[kernel] = _in_words(config)
        return config

    def settle(self) -> None:
        with self._lock, _without_modes():
            self._tensors.confirm_unread(living_too=True)
            self._settle_misfit()

    def _launch_tuned(self, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self._lock, ExitStack() as stack:
            stack.callback(setattr, tuner, "nargs", None)
            return _OneConfig(self._trace, self.choose, self._gpu.name).run(tuner, *args, **kwargs)

    def _launch(self, kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        views, gpu = self._views, self._gpu
        with self._lock:
            try:
                return launch_emulated(self._check, views, gpu, kernel, args, kwargs, grid, warmup)
            except Stop as stop:  # It cannot even be bound.
                self._leave_unchecked(str(stop), [*args, *kwargs.values()])
                return None

    def _check(self, bound: Bound, grid: Any, warmup: bool) -> Any:
        """torch's modes stay on for the grid's function and the allocator, which are the user's."""
        grid = grid(bound.arguments) if callable(grid) and not warmup else grid
        with self._lock:
            if self._misfit and self._misfit.finding.kernel != bound.name:
                self._settle_misfit()
            try:
                result = self._run(bound, grid, warmup)
            except (CompileError, StaticAssertion, BackEndError, Faulted, *DOES_NOT_FIT) as error:
                sizes = () if warmup else grid
                with _without_modes():
                    raise self._refusal(error, TritonScene(self._log, bound, sizes, None)) from None
            except Stop as stop:
                self._launcher.ran = None
                self._leave_unchecked(str(stop), list(bound.arguments.values()))
                return bound
            finally:
                self._finish(bound, grid)
            self._misfit = self._misfit if warmup else None
            return result

    def _finish(self, bound: Bound, grid: Any) -> None:
        trace, ran = self._trace, self._launcher.ran
        self._launcher.ran, self._views.given, self._views.passed = None, [], []
        trace.launches.clear()
        if ran:
            with _without_modes():
                self._judge(TritonScene(self._log, bound, grid, ran), ran)
                self._on_launch()
        if trace.doubts or trace.notes:
            self._log.record.unchecked.update(trace.doubts)
            self._log.record.notes.update(trace.notes)
            trace.doubts, trace.notes = set(), []
        self._log.save_if_due()

    def _refusal(self, error: BaseException, scene: TritonScene) -> BaseException:
        """What the launch would raise on a card, which the program may be ready for."""
        name, site = scene.bound.name, scene.bound.site
        if isinstance(error, StaticAssertion):
            return error.original  # type: ignore[no-any-return]
        if isinstance(error, DOES_NOT_FIT):
            fault = misfit(name, self._gpu.name, error, str(site))
            self._misfit = scene.suspect(fault)
            return error  # type: ignore[no-any-return]
        if isinstance(error, Faulted):
            scene.suspect(self._trace.faults.pop()).confirm()
            return RuntimeError(f"Triton Error [CUDA]: invalid argument: {error}")
        if isinstance(error, CompileError):
            site, text, error = error.site, error.reason, error.original
        else:
            text = str(error)
        scene.suspect(Fault("crash", text, heading=DOES_NOT_COMPILE), site).confirm()
        return error

    def _settle_misfit(self) -> None:
        if suspect := self._misfit:
            self._misfit = None
            suspect.confirm()

    def _leave_unchecked(self, reason: str, values: Sequence[Any]) -> None:
        """The program goes on, with zeros for the results."""
        self._log.record.unchecked[reason] += 1
        with _without_modes():
            self._tensors.distrust(values)
        self._log.save()

    def _judge(self, scene: TritonScene, ran: Ran) -> None:
        record, tensors = self._log.record, self._tensors
        if tensors.unreliable and any(view.storage in tensors.unreliable for view, _ in ran.views):
            self._leave_unchecked(UNRELIABLE, [view.tensor for view, _ in ran.views])
            return
        record.launches[scene.bound.name] += 1
        if ran.faults or ran.events:
            scene.confirm(self._faults(ran))
        uninitialised.follow(scene, ran, tensors)
        if tensors.freed:
            tensors.confirm_unread(living_too=False)

    def _faults(self, ran: Ran) -> Iterator[Fault]:
        trace = self._trace
        for event in ran.events:
            site = event.probe.site
            if event.probe.kind == ASSUMPTION:
                text = f"line {site.line} gives `tl.assume` a false condition"
                yield Fault("wrong-value", text, str(site), heading="false hint")
            elif event.is_of_poison and not event.tag:
                yield uninitialised.fault_of(event, ran)
            elif not event.is_of_poison:
                record_event(trace, event)
        hints, trace.faults = {it.site: it for it in trace.faults}, []
        yield from hints.values()
        yield from ran.faults


class _OneConfig(Tuning):
    """As a call that finds the tuner's cache warm. It keeps nothing."""

    SKIPPED = (*DOES_NOT_FIT, compat.StaticAssertionError)

    def __init__(self, trace: Trace, choose: Callable[[str, Sequence[Any]], Any], gpu: str) -> None:
        super().__init__(trace, None, gpu)
        self._choose = choose

    def _chosen(self, tuner: Any, kept: list[Any], *_: Any) -> Any:
        return self._choose(tuner.base_fn.__name__, kept)

    def _set(self, tuner: Any, name: str, value: object) -> None:
        setattr(tuner, name, value)


def _in_words(config: Any) -> str:
    return ", ".join(f"{name}={it}" for name, it in config.all_kwargs().items())
