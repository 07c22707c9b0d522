"""How generated code is chosen, checked and run."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from cnnlab import create_model, ops
from cnnlab.errors import UsageError
from cnnlab.models import count
from cnnlab.ops.kernels import abi, host, launching, sharing
from tests.ops.checking import needs_kernels, normal

pytestmark = needs_kernels

X, KERNEL = normal((32, 16, 16, 24), (3, 3, 24, 72))


def gradient():
    """A new function, so that it is traced anew."""

    def loss(x, kernel):
        y = ops.batch_norm(ops.conv(x, kernel, 1, 1), kernel[0, 0, 0], kernel[0, 0, 1], 1e-5)[0]
        return (ops.conv(y, kernel.mT, 2, 1) ** 2).sum()

    return jax.jit(jax.grad(loss, (0, 1)))


def test_the_bits_depend_on_neither_threads_nor_cores(monkeypatch):
    compiled = gradient()
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: jax.device_get(compiled(X, KERNEL)), range(16)))
    monkeypatch.setattr(host, "cores", lambda: 37)
    with host.using(host.target()):  # No trace from before is used.
        results.append(gradient()(X, KERNEL))
    for result in results:
        jax.tree.map(np.testing.assert_array_equal, result, results[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: [x[:, :3]], "wrong shape"),
        (lambda x: [x.ravel()], "wrong shape"),
        (lambda x: [x.astype(np.int32)], "wrong type"),
        (lambda x: [x, x], "wrong number"),
    ],
)
def test_a_kernel_refuses_buffers_that_it_was_not_planned_for(change, message, monkeypatch):
    ffi_call = jax.ffi.ffi_call
    monkeypatch.setattr(
        jax.ffi, "ffi_call", lambda *a, **_: lambda x, **sizes: ffi_call(*a)(*change(x), **sizes)
    )
    with pytest.raises(Exception, match=f"A cnnlab kernel .*{message}"):
        sharing.add_parts(np.ones((2, 4), np.float32)).block_until_ready()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("API_MAJOR 0", "API_MAJOR 1"),
        ("int64_t rank;", "int64_t rank; int64_t* strides;"),
        ("DataType_F32 = 11", "DataType_F32 = 13"),
        ("_API_STRUCT_FIELD(Future_Create);", ""),
    ],
)
def test_another_interface_of_xla_gets_no_kernels(old, new, monkeypatch):
    changed = abi.header().replace(old, new)
    monkeypatch.setattr(abi, "header", lambda: changed)
    assert host.supported.__wrapped__() == ()


def test_another_processor_gets_no_kernels(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert host.supported.__wrapped__() == ()


def test_the_switch_gives_lax(monkeypatch):
    assert not ops.is_slow_in_loops(gradient(), X, KERNEL)
    monkeypatch.setenv("CNNLAB_KERNELS", "off")
    assert ops.is_slow_in_loops(gradient(), X[:3], KERNEL)
    assert "cnnlab" not in gradient().lower(X[:3], KERNEL).as_text()
    monkeypatch.setenv("CNNLAB_KERNELS", "no")
    with pytest.raises(UsageError, match="CNNLAB_KERNELS"):
        ops.conv(X, KERNEL)


def test_tracing_and_counting_generate_nothing(monkeypatch):
    monkeypatch.setattr(launching, "_compile_kernel", lambda *_, **__: pytest.fail("A kernel was generated."))
    assert count(create_model("resnet8"), (9, 9, 3)).depth == 8
    assert gradient().eval_shape(X[:5], KERNEL)[0].shape == (5, 16, 16, 24)
    with ops.only_native():
        assert "stablehlo.convolution" in gradient().lower(X[:5], KERNEL).as_text()


def test_kernels_survive_a_reloading():
    program = """
import gc, sys
import numpy as np
for _ in range(2):
    from cnnlab import ops
    print(ops.conv(np.ones((1, 2, 2, 3), "f"), np.ones((2, 2, 3, 1), "f")).item())
    for name in [name for name in sys.modules if name.startswith("cnnlab")]:
        del sys.modules[name]
    gc.collect()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["12.0", "12.0"], done.stderr
