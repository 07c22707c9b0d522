"""Devices and hosts: the one module that calls `pmap` and `jax.distributed`."""

import contextlib
import functools
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from flax import jax_utils
from jax.experimental import multihost_utils

from cnnlab.errors import UsageError
from cnnlab.ops import BATCH_AXIS

HEARTBEAT_SECONDS = 30
FIRST_GPU_WITH_BFLOAT16 = 8.0  # NVIDIA's compute capability.
COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "xla_cpu_prefer_vector_width": 512,  # Where the processor has such vectors. XLA stops at 256 bits.
    },
}


def quick_to_compile() -> dict[str, Any]:
    """XLA's options for a program that runs once or twice, so that its time is all compilation."""
    return known_options({"xla_backend_optimization_level": 0})


def known_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of XLA's options that this version has. They bear on speed alone, and an unknown one raises."""
    return {name: value for name, value in options.items() if _is_known(name, value)}


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda: 0).lower().compile({name: value})
    except jax.errors.JaxRuntimeError, ValueError:
        return False
    return True


class Devices:
    """The devices that share a batch: all those of all hosts, or with `single` the first alone."""

    def __init__(self, single: bool = False) -> None:
        self._chosen = jax.local_devices()[:1] if single else None
        self.local = 1 if single else jax.local_device_count()
        self.count = 1 if single else jax.device_count()
        self.shard = (0, 1) if single else (jax.process_index(), jax.process_count())

    def map(self, function: Callable[..., Any], donate: int | tuple[int, ...] = ()) -> Any:
        """Compiles a function to run on every device. Each argument has a leading axis of local devices."""
        mapped = jax.pmap(function, BATCH_AXIS, devices=self._chosen, donate_argnums=donate)
        options = known_options(COMPILER_OPTIONS.get(jax.default_backend(), {}))
        if not (options and jax.process_count() == 1):
            return mapped
        # `pmap` takes no options. Inside `jit` it cannot join the arrays of several hosts.
        # The partial keeps `jit` from taking over the `lower` of `pmap`, which would ignore them.
        return jax.jit(functools.partial(mapped), donate_argnums=donate, compiler_options=options)

    def replicate[T](self, tree: T) -> T:
        """A copy on every device, laid out as `map` returns it so that nothing compiles twice."""
        return jax_utils.replicate(jax.device_get(tree), self._chosen, axis_name=BATCH_AXIS)

    def split(self, batch: np.ndarray) -> np.ndarray:
        """This host's examples, dealt to its devices."""
        return batch.reshape(self.local, -1, *batch.shape[1:])


def unreplicate[T](tree: T) -> T:
    """The first device's copy, as NumPy arrays of their own."""

    def first(x: jax.Array) -> Any:
        copy = x.addressable_shards[0].data
        return copy[0] if is_key(x) else np.array(copy)[0, ...]

    return jax.tree.map(first, tree)


def is_key(x: Any) -> bool:
    """Whether this is a typed random key, which some optimisers keep and NumPy cannot hold."""
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def default_dtype() -> str:
    """bfloat16 where the device computes in it, and float32 on CPUs and on GPUs that only emulate it."""
    capability = getattr(jax.local_devices()[0], "compute_capability", "")
    is_old_gpu = capability.replace(".", "").isdecimal() and float(capability) < FIRST_GPU_WITH_BFLOAT16
    return "float32" if jax.default_backend() == "cpu" or is_old_gpu else "bfloat16"


def describe_devices(dtype: str) -> str:
    hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    devices = "1 device" if jax.device_count() == 1 else f"{jax.device_count()} devices"
    return f"Backend {jax.default_backend()}, {devices}{hosts}, {dtype}"


def check_memory(needed: int, what: str) -> None:
    """Refuses work that needs more bytes on each device than a device has. XLA itself may hang on it."""
    if jax.default_backend() == "cpu":
        needed, limit = needed * jax.local_device_count(), host_memory()
    else:
        limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", needed)
    if needed > limit:
        raise UsageError(
            f"{what} needs at least {needed / 2**30:,.1f} GiB of memory, and there are {limit / 2**30:,.1f}. "
            "Use a smaller network, image_size or batch_size, or the recipe option accumulate."
        )


def host_memory() -> int:
    """The bytes that this process may use: the machine's, or the limit of its container or of `ulimit -v`."""
    limits = [psutil.virtual_memory().total]
    if psutil.LINUX:
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def join_hosts(coordinator: str | None = None, count: int | None = None, index: int | None = None) -> None:
    """Makes this process one of several. Without arguments, Slurm or the TPU pod is asked for them.

    With arguments nothing is detected, and the coordinator listens on its stated address alone.
    """
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    if coordinator is None and count is None and index is None:
        jax.distributed.initialize(heartbeat_timeout_seconds=HEARTBEAT_SECONDS, **_slurm_arguments())
        return
    if coordinator is None or count is None or index is None or not 0 <= index < count:
        raise UsageError(
            "Give --coordinator=HOST:PORT, --num_processes=N and a --process_id from 0 to N - 1."
        )
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
        heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
    )


def _slurm_arguments() -> dict[str, Any]:
    """Left to itself under Slurm, JAX gives each process one GPU and listens on all interfaces."""
    if "SLURM_STEP_NODELIST" not in os.environ:
        return {}
    port = os.environ.setdefault("JAX_COORDINATOR_PORT", str(61_440 + int(os.environ["SLURM_JOB_ID"]) % 4096))
    arguments: dict[str, Any] = {"coordinator_bind_address": f"{os.environ['SLURMD_NODENAME']}:{port}"}
    if os.environ["SLURM_NTASKS"] == os.environ["SLURM_STEP_NUM_NODES"]:
        arguments["local_device_ids"] = []  # No restriction: the one process of a host takes all its GPUs.
    return arguments


def is_writer() -> bool:
    """Whether this is the one process that touches the run's files."""
    return jax.process_index() == 0


def on_writer[T](function: Callable[[], T]) -> T:
    """Calls a function in the writer alone, and gives every process its result or its `UsageError`."""
    if jax.process_count() == 1:
        return function()
    outcome: Any = None
    if is_writer():
        try:
            outcome = function()
        except UsageError as error:
            outcome = error
    message = np.frombuffer(pickle.dumps(outcome), np.uint8)
    size = 1 << (int(largest([len(message)])[0]) - 1).bit_length()  # Few sizes, so few compilations.
    received = multihost_utils.broadcast_one_to_all(np.pad(message, (0, size - len(message))))
    outcome = pickle.loads(np.asarray(received, np.uint8).tobytes())
    if isinstance(outcome, UsageError):
        raise outcome
    return outcome


def largest(values: Sequence[float]) -> np.ndarray:
    """The maximum of each value over the processes, so that all take the same decision."""
    if jax.process_count() == 1:
        return np.asarray(values)
    return multihost_utils.process_allgather(np.asarray(values, np.int32)).max(axis=0)
