"""The generated code that gets each thread its scratch space, and asks Linux for huge pages."""

import ctypes
import os
from collections.abc import Callable

from cnnlab.ops.kernels.code import Code
from cnnlab.ops.kernels.compiler import LOCK, address_of
from cnnlab.ops.kernels.values import Int, Int32, Pointer

HUGE_PAGE = 2**21  # In bytes.
HUGE_PAGES = 14  # Linux's MADV_HUGEPAGE.
HEADER = 16  # The floats before the scratch space, a line of the cache, which hold the size of the whole.
KEY = "cnnlab_scratch_key"


def ask_for_huge_pages(start: Pointer, size: Int) -> None:
    """For every huge page that these bytes touch. The advice changes no value, and may be ignored."""
    code, before = start.code, start.address() % HUGE_PAGE
    length = (size + before + (HUGE_PAGE - 1)) // HUGE_PAGE * HUGE_PAGE
    code.call_c("madvise", start.address() - before, length, Int32(code, str(HUGE_PAGES)), result=Int32)


def thread_scratch(code: Code, floats: Int) -> None:
    """Returns room for so many floats, or null. A thread keeps it until it ends, and so keeps it cached."""
    key = shared_word(code, KEY, _create_key).read(Int32)
    size = (floats + HEADER) * 4 // HUGE_PAGE * HUGE_PAGE + HUGE_PAGE
    old = code.call_c("pthread_getspecific", key, result=Pointer)
    with code.when(old.address().differs(0)), code.when(old.read(Int) > size - 1):
        code.leave(old + HEADER)
    new = code.call_c("aligned_alloc", code.integer(HUGE_PAGE), size, result=Pointer)
    with code.when(new.address().equals(0)):
        code.leave()
    with code.when(code.call_c("pthread_setspecific", key, new, result=Int32).widen().differs(0)):
        code.call_c("free", new)
        code.leave()
    code.call_c("free", old)
    ask_for_huge_pages(new, size)
    new.write(size)
    code.leave(new + HEADER)


def shared_word(
    code: Code, name: str, start: Callable[[ctypes.c_void_p], None] = lambda place: None
) -> Pointer:
    """The address of a word that the whole process shares. It is zero until `start` fills it, once."""
    from llvmlite import binding

    with LOCK:
        if not address_of(name):
            library = ctypes.CDLL(None)
            library.calloc.restype = ctypes.c_void_p
            place = library.calloc(1, 64)  # It is never freed.
            start(ctypes.c_void_p(place))
            binding.add_symbol(name, place)
    return code.symbol(name)


def _create_key(place: ctypes.c_void_p) -> None:
    """That under which the C library keeps each thread's space."""
    library = ctypes.CDLL(None)
    if error := library.pthread_key_create(place, library.free):
        raise OSError(error, os.strerror(error))
