"""Runs a kernel as an operation of a JAX program."""

import ctypes
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from cnnlab.ops.kernels import abi, handler, host
from cnnlab.ops.kernels.code import Code
from cnnlab.ops.kernels.compiler import LOCK, address_of, call, compile_function
from cnnlab.ops.kernels.values import Int, Pointer, Size
from cnnlab.ops.kernels.workers import help_out

Shape = tuple[int, ...]
CYCLES_PER_WORKER = 50_000  # Less work than this is not worth waking a thread for.
MOST_ELEMENTS = 2**31 - 2**20  # Of a buffer, since masks count in 32 bits.
NUMBER_TYPES = {
    np.dtype("float32"): abi.CONSTANTS["DataType_F32"],
    np.dtype("uint32"): abi.CONSTANTS["DataType_U32"],
}


class Work(NamedTuple):
    """How a kernel's work is divided.

    Attributes:
        items: how many times the kernel is called. No two items may write to the same place.
        cycles: a rough cost of them all.
        scratch: the floats that an item may use as it likes. They start at a line of the cache, uncleared.
        in_place: whether the first output is written over the first input. XLA copies it if need be.
    """

    items: int
    cycles: float
    scratch: int = 0
    in_place: bool = False


def launch(
    kernel: Callable[..., None],
    work: Work,
    sizes: tuple,
    inputs: Sequence[Any],
    outputs: Sequence[Shape],
    **constants: Hashable,
) -> Sequence[jax.Array]:
    """Runs kernel(code, item, scratch, sizes, *inputs, *outputs, **constants) for every item, in parallel.

    `sizes` is a named tuple of integers, which may hold others. The kernel gets them as `Int`s and the
    arrays, which are all float32 or all uint32, as `Pointer`s. Inputs may be tuples of arrays, or None.
    """
    numbers, size_structure = jax.tree.flatten(sizes)
    arrays, input_structure = jax.tree.flatten(list(inputs))
    name = _compile_kernel(host.target(), kernel, size_structure, input_structure, len(outputs), **constants)
    return run(name, work, numbers, arrays, outputs)


def run(
    kernel: str, work: Work, sizes: Sequence[int], inputs: Sequence[jax.Array], outputs: Sequence[Shape]
) -> Sequence[jax.Array]:
    """Has XLA run a compiled kernel."""
    dtype = np.dtype(inputs[0].dtype)
    workers = min(work.items, 1 + int(work.cycles // CYCLES_PER_WORKER))
    numbers = [*handler.Header(work.items, workers, work.scratch, NUMBER_TYPES[dtype]), *sizes]
    for shape in *(x.shape for x in inputs), *outputs:
        numbers += len(shape), *shape
    target = _register(kernel, (len(sizes), len(inputs), len(outputs)))
    results = [jax.ShapeDtypeStruct(shape, dtype) for shape in outputs]
    call_kernel = jax.ffi.ffi_call(target, results, input_output_aliases={0: 0} if work.in_place else {})
    return call_kernel(*inputs, numbers=np.array(numbers, np.int64))


@functools.cache
def _compile_kernel(
    target: host.Target, kernel: Callable[..., None], sizes: Any, inputs: Any, outputs: int, **constants: Any
) -> str:
    code = Code([Int, Pointer, Pointer])
    item, scratch, words = code.parameters
    assert isinstance(words, Pointer)
    kinds = [Int] * sizes.num_leaves + [Pointer] * (inputs.num_leaves + outputs)
    values = [words.word(index).read(kind) for index, kind in enumerate(kinds)]
    buffers = *inputs.unflatten(values[sizes.num_leaves : -outputs]), *values[-outputs:]
    kernel(code, item, scratch, sizes.unflatten(values[: sizes.num_leaves]), *buffers, **constants)
    return compile_function(code, kernel.__name__)


@functools.cache
def _register(kernel: str, counts: tuple[int, int, int]) -> str:
    """Gives the name under which XLA knows the kernel."""
    from llvmlite import binding

    helper = Code([Pointer])
    call(helper, help_out, *helper.parameters)
    code = Code([Pointer])
    addresses = code.symbol(kernel), code.symbol(compile_function(helper, "helper"))
    code.leave(call(code, handler.handle, code.parameters[0], addresses[0], counts, addresses[1]))
    name = compile_function(code, kernel.removeprefix("cnnlab_").rpartition("_")[0])
    with LOCK:
        if not address_of(f"{name}_registered"):  # XLA refuses a name twice.
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(address_of(name))))
            binding.add_symbol(f"{name}_registered", address_of(name))
    return name


def parts(length: Size, part: Size) -> Size:
    """How many parts of this size it takes to cover the length."""
    return (length + part - 1) // part


def round_up(length: Size, multiple: Size) -> Size:
    return parts(length, multiple) * multiple


def even_part(length: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest near-equal parts, of about `most` at most, that cover the length."""
    return round_up(parts(length, parts(length, most)), multiple)


def unravel(index: Int, *lengths: Size) -> list[Int]:
    """The coordinates of an index, slowest first, given the lengths of all axes but that one."""
    coordinates = []
    for length in reversed(lengths):
        coordinates.append(index % length)
        index = index // length
    return [index, *reversed(coordinates)]
