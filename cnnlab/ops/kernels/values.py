"""The values of generated code. An operator on them writes an instruction, and computes nothing."""

import struct
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from cnnlab.ops.kernels.code import Code

# A size: an `int` while a launch is planned, and an `Int` inside the kernel.
type Size = Any


class Value:
    """A register. `kind` is its type in LLVM, in which {lanes} stands for the length of a vector."""

    kind = ""

    def __init__(self, code: Code, name: str) -> None:
        self.code, self.name, self.type = code, name, self.kind.format(lanes=code.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("This value is not known until the kernel runs. Use `code.when` or `where`.")

    def like(self, other: Any) -> Self:
        """Another value of this kind, or a Python number as one."""
        return other if isinstance(other, Value) else type(self)(self.code, self.literal(other))  # type: ignore[return-value]

    def literal(self, number: Any) -> str:
        return str(int(number))

    def _binary(self, instruction: str, other: Any) -> Self:
        return self.code.emit(type(self), f"{instruction} {self}, {self.like(other).name}")


class Flag(Value):
    """True or false."""

    kind = "i1"

    def __and__(self, other: Self) -> Self:
        return self._binary("and", other)

    def __or__(self, other: Self) -> Self:
        return self._binary("or", other)

    def where[V: Value](self, yes: V, no: Any) -> V:
        return self.code.emit(type(yes), f"select {self}, {yes}, {yes.like(no)}")


class Mask(Flag):
    """True or false for each lane of a vector."""

    kind = "<{lanes} x i1>"


class Int(Value):
    """A signed integer of 64 bits. Division is for numbers that are not negative."""

    kind = "i64"

    def __add__(self, other: Size) -> Self:
        return self._binary("add", other)

    def __sub__(self, other: Size) -> Self:
        return self._binary("sub", other)

    def __mul__(self, other: Size) -> Self:
        return self._binary("mul", other)

    def __floordiv__(self, other: Size) -> Self:
        return self._binary("udiv", other)

    def __mod__(self, other: Size) -> Self:
        return self._binary("urem", other)

    __radd__, __rmul__ = __add__, __mul__

    def __lt__(self, other: Size) -> Flag:
        return self._compare("slt", other)

    def __gt__(self, other: Size) -> Flag:
        return self._compare("sgt", other)

    def equals(self, other: Size) -> Flag:
        return self._compare("eq", other)

    def differs(self, other: Size) -> Flag:
        return self._compare("ne", other)

    def is_index_of(self, length: Size) -> Flag:
        """Whether 0 <= self < length."""
        return self._compare("ult", length)

    def at_most(self, other: Size) -> Self:
        return (self < other).where(self, other)

    def at_least(self, other: Size) -> Self:
        return (self > other).where(self, other)

    def _compare(self, relation: str, other: Size) -> Flag:
        return self.code.emit(Flag, f"icmp {relation} {self}, {self.like(other).name}")


class Int32(Value):
    """An int of C. `widen` it to compute with it."""

    kind = "i32"

    def widen(self) -> Int:
        return self.code.emit(Int, f"sext {self} to i64")


class Float(Value):
    kind = "float"


class Vector(Value):
    """As many floats as the target's registers hold. A product and a sum are rounded once."""

    kind = "<{lanes} x float>"

    def literal(self, number: Any) -> str:
        (single,) = struct.unpack("f", struct.pack("f", number))
        return f"splat (float 0x{struct.pack('>d', single).hex()})"

    def __add__(self, other: Self | float) -> Self:
        return self._binary("fadd contract", other)

    def __sub__(self, other: Self | float) -> Self:
        return self._binary("fsub contract", other)

    def __mul__(self, other: Self | float) -> Self:
        return self._binary("fmul contract", other)

    def __truediv__(self, other: Self | float) -> Self:
        return self._binary("fdiv", other)

    def __lt__(self, other: Self | float) -> Mask:
        return self._compare("olt", other)

    def __gt__(self, other: Self | float) -> Mask:
        return self._compare("ogt", other)

    def at_least(self, floor: Self | float) -> Self:
        """A NaN stays."""
        return (self < floor).where(self.like(floor), self)

    def at_most(self, ceiling: Self | float) -> Self:
        """A NaN stays."""
        return (self > ceiling).where(self.like(ceiling), self)

    def magnitude(self) -> Self:
        return self.code.call_c(f"llvm.fabs.v{self.code.lanes}f32", self, result=type(self))

    def shifted_left(self, places: int) -> Vector:
        """The floats whose bits are these, shifted."""
        bits = self.code.emit(Indices, f"bitcast {self} to {Indices(self.code, '').type}")
        return self.code.emit(Indices, f"shl {bits}, splat (i32 {places})").as_floats()

    def either_is_nan(self, other: Self) -> Mask:
        return self._compare("uno", other)

    def sqrt(self) -> Self:
        return self.code.call_c(f"llvm.sqrt.v{self.code.lanes}f32", self, result=type(self))

    def interleave(self, other: Self) -> tuple[Self, Self]:
        """The lanes of both vectors in turn: the first half of them, and the second."""
        lanes = self.code.lanes
        order = [f"i32 {lane + side * lanes}" for lane in range(lanes) for side in (0, 1)]
        low, high = (
            self.code.emit(type(self), f"shufflevector {self}, {other}, <{lanes} x i32> <{', '.join(half)}>")
            for half in (order[:lanes], order[lanes:])
        )
        return low, high

    def _compare(self, relation: str, other: Self | float) -> Mask:
        return self.code.emit(Mask, f"fcmp {relation} {self}, {self.like(other).name}")


class Indices(Value):
    """An integer of 32 bits for each lane."""

    kind = "<{lanes} x i32>"

    def __add__(self, other: Self) -> Self:
        return self._binary("add", other)

    def __xor__(self, other: Self) -> Self:
        return self._binary("xor", other)

    def rotated_left(self, places: int) -> Self:
        name = f"llvm.fshl.v{self.code.lanes}i32"
        return self.code.call_c(name, self, self, self.code.indices(places), result=type(self))

    def as_floats(self) -> Vector:
        """The same bits."""
        return self.code.emit(Vector, f"bitcast {self} to {Vector(self.code, '').type}")

    def is_index_of(self, length: Self) -> Mask:
        """Whether 0 <= self < length."""
        return self.code.emit(Mask, f"icmp ult {self}, {length.name}")


class Pointer(Value):
    """An address. Adding to it counts in floats."""

    kind = "ptr"

    def literal(self, number: Any) -> str:
        return f"inttoptr (i64 {int(number)} to ptr)"

    def __add__(self, floats: Size) -> Self:
        return self.code.emit(type(self), f"getelementptr float, {self}, {self.code.integer(floats)}")

    def word(self, index: Size) -> Self:
        """The address of an element of an array of `Int`s or of `Pointer`s."""
        return self + 2 * index

    def address(self) -> Int:
        return self.code.emit(Int, f"ptrtoint {self} to i64")

    def read[V: Value](self, kind: type[V]) -> V:
        return self.code.emit(kind, f"load {kind(self.code, '').type}, {self}, align 4")

    def write(self, value: Value) -> None:
        self.code.line(f"store {value}, {self}, align 4")

    def load(self, mask: Mask | None = None) -> Vector:
        """A vector. Lanes outside the mask are zero, and their memory is not touched."""
        if mask is None:
            return self.read(Vector)
        code = self.code
        name = f"llvm.masked.load.v{code.lanes}f32.p0"
        return code.call_c(name, self, Int32(code, "4"), mask, code.vector(0), result=Vector)

    def store(self, vector: Vector, mask: Mask | None = None) -> None:
        if mask is None:
            self.write(vector)
        else:
            name = f"llvm.masked.store.v{self.code.lanes}f32.p0"
            self.code.call_c(name, vector, self, Int32(self.code, "4"), mask)

    def broadcast(self) -> Vector:
        """The float at this address, in every lane."""
        return self.code.splat(Vector, self.read(Float))

    def prefetch(self) -> None:
        """Asks for this address to be cached. Any address will do, even one outside all buffers."""
        reads, second_level, data = (Int32(self.code, number) for number in "021")
        self.code.call_c("llvm.prefetch.p0", self, reads, second_level, data)
