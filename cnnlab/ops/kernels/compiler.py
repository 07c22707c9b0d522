"""Turns the Python that writes a function into machine code, once in a process.

Sizes are arguments and not constants, so a few dozen functions serve every network, and none is kept on disk.
"""

import functools
import hashlib
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

from cnnlab.ops.kernels import host
from cnnlab.ops.kernels.code import NAME, Code
from cnnlab.ops.kernels.values import Pointer, Value

LOCK = threading.RLock()


def call(code: Code, routine: Callable[..., None], *arguments: Any, **constants: Hashable) -> Pointer:
    """Writes a call of routine(code, *arguments, **constants), which is compiled as a function of its own.

    The arguments are values and integers, also in tuples, or None. Each choice of constants is compiled anew.
    """
    leaves, structure = jax.tree.flatten(arguments)
    values = [leaf if isinstance(leaf, Value) else code.integer(leaf) for leaf in leaves]
    name = _compile_routine(code.target, routine, structure, tuple(map(type, values)), **constants)
    return code.call_c(name, *values, result=Pointer)


@functools.cache
def _compile_routine(
    target: host.Target, routine: Callable[..., None], structure: Any, kinds: tuple, **constants: Hashable
) -> str:
    code = Code(kinds)
    routine(code, *jax.tree.unflatten(structure, code.parameters), **constants)
    return compile_function(code, routine.__name__)


def compile_function(code: Code, label: str) -> str:
    """Gives the function's name, which ends in a hash of its code and so of all that it calls.

    LLVM's table of symbols is the record of what exists, since it outlasts a reloading of this module.
    """
    from llvmlite import binding

    text = code.text()
    name = f"cnnlab_{label.strip('_')}_{hashlib.sha256((code.target.cpu + text).encode()).hexdigest()[:20]}"
    with LOCK:
        if address_of(name):
            return name
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_default_triple().create_target_machine(code.target.cpu, opt=2, jit=True)
        module = binding.parse_assembly(text.replace(NAME, f"@{name}"))
        module.verify()
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_loop_rotate_pass()
        passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(2)))
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        binding.add_symbol(name, engine.get_function_address(name))
        engine.detach()  # XLA may call the code for as long as the process lives, so it is never freed.
    return name


def address_of(name: str) -> int:
    """That of a compiled function, or 0."""
    from llvmlite import binding

    return binding.address_of_symbol(name) or 0
