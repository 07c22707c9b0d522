"""Every test sees four CPU devices, and property tests draw the same few examples on every run.

With JAX_PLATFORMS=cuda in the environment the tests run on a GPU.
"""

import os

import jax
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
