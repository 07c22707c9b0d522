"""The errors that a user can mend. Commands print their message and no traceback."""

import contextlib
import difflib
import sysconfig
import traceback
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Self


class UsageError(ValueError):
    """Bad input, as a kind of `ValueError`. The message names the cause and what to do, in a line or two.

    Example:
        >>> import cnnlab
        >>> try:
        ...     cnnlab.load_dataset("mnist_5k", label_column="digit")
        ... except cnnlab.UsageError as error:
        ...     print(error)
        --data_option label_column=digit has no effect on mnist_5k. It is for a table.
    """


def check_choice(kind: str, name: str, choices: Collection[str]) -> None:
    """Refuses a name that is not among the choices, and suggests the nearest.

    >>> check_choice("model", "lenet", ["mlp", "lenet5"])
    Traceback (most recent call last):
    cnnlab.errors.UsageError: Unknown model 'lenet'. Did you mean 'lenet5'? Choices: mlp, lenet5.
    """
    if name in choices:
        return
    nearest = difflib.get_close_matches(str(name).lower(), list(choices), n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f" Choices: {', '.join(choices)}." if 0 < len(choices) <= 30 or not nearest else ""
    raise UsageError(f"Unknown {kind} {name!r}.{hint}{listing}")


class DivergedError(UsageError):
    """The loss or the weights stopped being finite numbers. It is a kind of `UsageError`.

    Example:
        >>> import cnnlab
        >>> try:
        ...     cnnlab.solve(loss="squared_error", learning_rate=1e9)
        ... except cnnlab.DivergedError:
        ...     print("Lower the rate.")
        Lower the rate.
    """


class ModelError(UsageError):
    """A model, or other code of the user's, raised an exception."""

    @classmethod
    def of(cls, label: str, error: Exception) -> Self:
        """Names the exception, and the last line of the user's own files that it passed through."""
        libraries = (
            str(Path(__file__).parent),
            sysconfig.get_path("stdlib"),
            sysconfig.get_path("purelib"),
            "<",
        )
        own = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith(libraries)
        ]
        place = f" at {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
        first_line = str(error).strip().partition("\n")[0]
        return cls(f"{label} failed{place}: {type(error).__name__}: {first_line}")


@contextlib.contextmanager
def blaming(label: str) -> Iterator[None]:
    """Puts a model's label before a message, and turns any other exception into a `ModelError`."""
    try:
        yield
    except ModelError:
        raise
    except UsageError as error:
        raise UsageError(f"{label}: {error}") from error
    except Exception as error:
        raise ModelError.of(label, error) from error
