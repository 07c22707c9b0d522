"""XLA's structs and functions, as generated code reaches them."""

import ctypes

from cnnlab.ops.kernels import abi
from cnnlab.ops.kernels.values import Int, Int32, Pointer, Value


class Struct:
    """One of XLA's structs in memory, whose fields go by their names in C."""

    def __init__(self, name: str, pointer: Pointer) -> None:
        self.layout, self.pointer = abi.layout(name), pointer

    def place(self, field: str) -> Pointer:
        return self.pointer + getattr(self.layout, field).offset // 4

    def inner(self, field: str) -> Struct:
        return Struct(getattr(self.layout, field).type.__name__, self.place(field))

    def address(self, field: str) -> Pointer:
        return self.place(field).read(Pointer)

    def number(self, field: str) -> Int:
        if getattr(self.layout, field).byte_size == 4:
            return self.place(field).read(Int32).widen()
        return self.place(field).read(Int)

    def set(self, field: str, value: Value | int) -> None:
        if isinstance(value, int):
            kind = Int32 if getattr(self.layout, field).byte_size == 4 else Int
            value = kind(self.pointer.code, str(value))
        self.place(field).write(value)


def call_xla(api: Pointer, function: str, **fields: Value | int) -> tuple[Pointer, Struct]:
    """Calls a function of XLA. Gives what it returned, which for most is an error or null, and its fields."""
    code, name = api.code, f"{function}_Args"
    size = ctypes.sizeof(abi.layout(name))
    arguments = Struct(name, code.stack(f"[{size // 8} x i64]"))
    for field, value in {"struct_size": size, "extension_start": 0, **fields}.items():
        arguments.set(field, value)
    table = api + ctypes.sizeof(abi.layout("Api")) // 4
    address = table.word(abi.functions().index(function)).read(Pointer)
    return code.call_c(address, arguments.pointer, result=Pointer), arguments
