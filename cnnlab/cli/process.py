"""What a command does to its own process, and an import of the library never does."""

import ctypes
import functools
import mmap
import os
import platform
import re
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

import platformdirs
from absl import app, flags, logging

from cnnlab.errors import ModelError, UsageError

CACHE_BYTES = 2**30
HOST_FLAGS = ("coordinator", "num_processes", "process_id", "detect_cluster")
# Parameters of glibc's mallopt.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
GROWTH_BYTES, GROWTH_SECONDS = 2**26, 0.02  # By how much the process may grow unchecked, and for how long.


def run(main: Callable[[], object]) -> None:
    """`absl.app.run` for an experiment script, with the process set up as the commands set it up."""

    def checked(arguments: list[str]) -> None:
        if arguments[1:]:
            raise app.UsageError(f"Unexpected argument {arguments[1]!r}.")
        if not flags.FLAGS["verbosity"].present:
            logging.set_verbosity(logging.WARNING)  # JAX and Orbax log each step of their work.
        execute(main, flags.FLAGS)

    app.run(checked)


def execute(command: Callable[[], object], values: flags.FlagValues, computes: bool = True) -> None:
    """Runs a command. A user's mistake ends it with a message and no traceback."""
    has_peers = any(name in values and values[name].value not in (None, False) for name in HOST_FLAGS)
    try:
        if computes:
            keep_freed_memory()
        # Only process 0 would fill the cache, and GPUs that tune their kernels together wait for each other.
        if computes and not has_peers:
            _cache_compilations()
        if has_peers:
            from cnnlab.devices import join_hosts

            join_hosts(values.coordinator, values.num_processes, values.process_id)
        command()
    except UsageError as error:
        _fail(f"Error: {error}", 1, has_peers)
    except KeyboardInterrupt:
        _fail("Interrupted.", 130, has_peers)
    except BrokenPipeError:  # As in `cnnlab models | head`.
        pass
    except Exception as error:
        if not has_peers:
            raise
        cause = ModelError.of("The job", error)
        _fail(f"Error: {cause}\nIf another process has gone, start all of them again to continue.", 1, True)
    finally:
        _drop_unread_output()


def _drop_unread_output() -> None:
    """Otherwise Python would complain of a closed pipe as it exits."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@functools.cache
def keep_freed_memory() -> None:
    """Stops glibc from returning XLA's scratch memory after each call, only to fault it in again.

    Blocks above 64 MiB fit in no thread's arena, and are still returned. One arena for all threads would
    keep those too, but two compilations at once would then wait for its lock.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1):
            ctypes.CDLL(None).mallopt(parameter, value)
        threading.Thread(target=_trim_before_growing, name="cnnlab memory", daemon=True).start()


def _trim_before_growing() -> NoReturn:
    """Returns the freed memory after all, whenever the process would otherwise reach a new peak.

    glibc often cannot fit an aligned block into the hole that it left, and would keep several copies.
    """
    counts, peak = os.open("/proc/self/statm", os.O_RDONLY), 0

    def resident() -> int:  # psutil would take ten times as long.
        return int(os.pread(counts, 128, 0).split()[1]) * mmap.PAGESIZE

    while True:
        time.sleep(GROWTH_SECONDS)
        if resident() > peak + GROWTH_BYTES:
            ctypes.CDLL(None).malloc_trim(0)
            peak = max(peak, resident())


def _cache_compilations() -> None:
    import jax

    from cnnlab.records.provenance import processor

    if jax.config.values["jax_compilation_cache_dir"] is None:
        # Code for one processor may not run on another that shares the home folder.
        folder = platformdirs.user_cache_path("cnnlab") / "compiled" / re.sub(r"\W+", "-", processor())
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _fail(message: str, status: int, has_peers: bool) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    if has_peers:
        os._exit(status)  # An orderly exit would wait for the other processes.
    sys.exit(status)
