"""Under `TRITON_INTERPRET=1`, `@triton.jit` would make functions that cannot be compiled."""

import sys
from contextlib import ExitStack


def ignore_triton_interpret(stack: ExitStack) -> None:
    """As soon as `triton.knobs` is imported, and until the stack is closed."""
    # Setting the attribute would change the variable too, and the user's code may read that.
    settings = vars(sys.modules["triton.knobs"].runtime)
    stack.callback(settings.update, dict(settings))
    stack.callback(settings.pop, "interpret", None)
    settings["interpret"] = False
