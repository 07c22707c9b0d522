"""Every test sees four CPU devices, and property tests draw the same few examples on every run.

The whole suite runs in two worker processes, each with its own devices and fixtures. Named files run in one.
With JAX_PLATFORMS=cuda in the environment the tests run on a GPU.
"""

import os
import tempfile

import jax
import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Otherwise ONNX Runtime reports its use over the network.

jax.config.update("jax_platforms", os.environ.get("JAX_PLATFORMS", "cpu"))
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_default_matmul_precision", "highest")  # A GPU would round float32 to 10 bits.
# The tests run tiny inputs, so their time goes into compiling.
jax.config.update("jax_disable_most_optimizations", True)

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=15,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers(config):
    is_whole_suite = config.args_source is not pytest.Config.ArgsSource.ARGS
    # The first process on a GPU takes most of its memory.
    return 2 if is_whole_suite and jax.config.jax_platforms == "cpu" else 0


def pytest_configure(config):
    """Many tests compile the same program from different functions. A cache of this process spares that."""
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    jax.config.update("jax_compilation_cache_dir", folder.name)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
