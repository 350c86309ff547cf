"""Replaces `Autotuner.run`: the same hooks in the same order, with no clock and no cache."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

from kerncheck.emulation.triton.bound import settings
from kerncheck.runners.triton.misfits import DOES_NOT_FIT, misfit
from kerncheck.tracing.patches import Patches
from kerncheck.tracing.trace import Declined, Skipped, Trace, Tuner

Configs = dict[Any, list[dict[str, Any]]]
"""By the function of each autotuned kernel, the keywords of the configs that pruning has kept."""


@dataclass
class Tuning:
    trace: Trace
    forced: int | None
    gpu: str
    """Its name in a sentence."""
    configs: Configs = field(default_factory=dict)
    patches: Patches = field(default_factory=Patches)
    _misfits: list[str] = field(default_factory=list)
    """Why each tuner that could not use the forced config could not."""

    SKIPPED: ClassVar[tuple[type[Exception], ...]] = DOES_NOT_FIT
    """The errors on which another config is tried."""

    def run(self, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._set(tuner, "nargs", dict(zip(tuner.arg_names, args, strict=False)))
        configs = list(tuner.configs)
        kept = list(tuner.prune_configs(kwargs)) if len(configs) > 1 else configs
        config = self._chosen(tuner, kept, args, kwargs)
        launches = len(self.trace.launches)
        try:
            return self._launch(tuner, config, args, kwargs)
        except self.SKIPPED as error:
            # The call goes on with another, since a later tuner's forced config may fit.
            for other in (it for it in kept if it is not config):
                del self.trace.launches[launches:]
                with suppress(Declined, *self.SKIPPED):
                    result = self._launch(tuner, other, args, kwargs)
                    self._misfits.append(misfit(tuner.base_fn.__name__, self.gpu, error).message)
                    return result
            raise

    def _chosen(
        self, tuner: Any, kept: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self.configs[tuner.base_fn] = [it.all_kwargs() for it in kept]
        configs, index = list(tuner.configs), self.forced or 0
        config = configs[index % len(configs)]
        if config not in kept:
            config = kept[index % len(kept)]
        position = len(self.trace.tuners)
        self.trace.tuners.append(_describe(tuner, config, kept))
        if self.forced is None and len(kept) > 1:
            config = _tune(tuner, kept, args, kwargs)
            self.trace.tuners[position] = _describe(tuner, config, kept)
        return config

    def _set(self, tuner: Any, name: str, value: object) -> None:
        self.patches.set(tuner, name, value)

    def require_forced_config(self) -> None:
        """After a call. It is skipped if no tuner that had a choice could use the forced config."""
        choices = sum(len(tuner.kept) > 1 for tuner in self.trace.tuners)
        if self._misfits and len(self._misfits) >= choices:
            raise Skipped(self._misfits[0])

    def _launch(
        self, tuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self._set(tuner, "best_config", config)
        if config.pre_hook is not None:
            config.pre_hook(_hook_arguments(tuner, config, kwargs))
        return tuner.fn.run(*args, **kwargs, **config.all_kwargs())


def _tune(tuner: Any, configs: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Try each config on the real buffers, and choose the first that the kernel accepts."""
    accepted = [config for config in configs if _accepts(tuner, config, args, kwargs)]
    best = (accepted or configs)[0]
    tuner.pre_hook(_hook_arguments(tuner, best, kwargs), reset_only=True)
    return best


def _accepts(tuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    arguments = _hook_arguments(tuner, config, kwargs)
    if config.pre_hook is not None:
        config.pre_hook(arguments)
    tuner.pre_hook(arguments)
    try:
        tuner.fn.run(*args, **kwargs, **config.all_kwargs())
    except (Declined, Skipped, *DOES_NOT_FIT) as refusal:
        tuner.post_hook(arguments, exception=refusal)
        return False
    tuner.post_hook(arguments, exception=None)
    return True


def _hook_arguments(tuner: Any, config: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return {**tuner.nargs, **kwargs, **config.all_kwargs()}


def _describe(tuner: Any, chosen: Any, kept: list[Any]) -> Tuner:
    configs = list(tuner.configs)
    # A config that is listed twice goes by its first number. Comparing configs in pairs is slow.
    numbers: dict[str, int] = {}
    for number, config in enumerate(configs):
        numbers.setdefault(_identity(config), number)
    kept_numbers = {numbers[it] for it in map(_identity, kept) if it in numbers}
    if (position := numbers.get(_identity(chosen), len(configs))) == len(configs):
        configs.append(chosen)  # Pruning may make up configs of its own.
    # `num_warps` and the like matter only to a kernel that reads them.
    names = set(tuner.arg_names)
    visible = ({k: v for k, v in config.all_kwargs().items() if k in names} for config in configs)
    name = tuner.base_fn.__name__
    return Tuner(tuple(map(settings, visible)), position, name, tuple(sorted(kept_numbers)))


def _identity(config: Any) -> str:
    return repr(vars(config))
