"""Writes one function in LLVM's assembly language."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from cnnlab.ops.kernels import host
from cnnlab.ops.kernels.values import Flag, Indices, Int, Int32, Mask, Pointer, Size, Value, Vector

NAME = "@this"  # What a function is called until its text, and so its hash, is known.


class Variable[V: Value]:
    """A value that a loop may change. It ends up in a register."""

    def __init__(self, first: V) -> None:
        self._kind, self._slot = type(first), first.code.stack(first.type)
        self.value = first

    @property
    def value(self) -> V:
        return self._slot.read(self._kind)

    @value.setter
    def value(self, new: V) -> None:
        self._slot.write(new)


class Code:
    """A function that returns a pointer. Python's own loops unroll; `range` makes one that is run."""

    def __init__(self, parameters: Sequence[type[Value]]) -> None:
        self.target = host.target()
        self.lanes = self.target.lanes
        self.parameters = [kind(self, f"%p{number}") for number, kind in enumerate(parameters)]
        self._numbers = itertools.count()
        self._globals: dict[str, str] = {}
        self._stack: list[str] = []
        self._lines: list[str] = []

    def text(self) -> str:
        # With an aligned stack, no vector that is put aside lies across two lines of the cache.
        head = f"define ptr {NAME}({', '.join(map(str, self.parameters))}) nounwind alignstack(64) {{"
        return "\n".join([*self._globals.values(), head, *self._stack, *self._lines, "ret ptr null", "}"])

    def line(self, text: str) -> None:
        self._lines.append(text)

    def emit[V: Value](self, kind: type[V], instruction: str) -> V:
        value = kind(self, f"%v{next(self._numbers)}")
        self.line(f"{value.name} = {instruction}")
        return value

    def stack(self, llvm_type: str) -> Pointer:
        """Memory that lasts until the function returns."""
        slot = Pointer(self, f"%v{next(self._numbers)}")
        self._stack.append(f"{slot.name} = alloca {llvm_type}")
        return slot

    def integer(self, number: Size) -> Int:
        return Int(self, "").like(number)

    def vector(self, number: float) -> Vector:
        return Vector(self, "").like(number)

    def string(self, text: str) -> Pointer:
        name = f"@text{next(self._numbers)}"
        self._globals[name] = f'{name} = private constant [{len(text) + 1} x i8] c"{text}\\00"'
        return Pointer(self, name)

    def splat[V: Value](self, kind: type[V], scalar: Value) -> V:
        one = self.emit(kind, f"insertelement {kind(self, 'poison')}, {scalar}, i32 0")
        return self.emit(kind, f"shufflevector {one}, {one}, {Indices(self, 'zeroinitializer')}")

    def indices(self, number: Size) -> Indices:
        """The number, in every lane."""
        return self.splat(Indices, self.emit(Int32, f"trunc {self.integer(number)} to i32"))

    def lane_numbers(self, first: Size) -> Indices:
        lanes = ", ".join(f"i32 {lane}" for lane in range(self.lanes))
        return self.indices(first) + Indices(self, f"<{lanes}>")

    def mask(self, length: Size, first: Size = 0) -> Mask:
        """The lanes for which 0 <= first + lane < length. The length must not be negative."""
        return self.lane_numbers(first).is_index_of(self.indices(length))

    def symbol(self, name: str) -> Pointer:
        """The address of a function that is already compiled."""
        self._globals[name] = f"declare ptr @{name}()"
        return Pointer(self, f"@{name}")

    def call_c(self, function: str | Pointer, *arguments: Value, result: type[Value] | None = None) -> Any:
        """Calls a function of C or LLVM, by its name or its address."""
        returned = result(self, "").type if result else "void"
        if isinstance(function, str):
            types = ", ".join(argument.type for argument in arguments)
            self._globals[function] = f"declare {returned} @{function}({types})"
            function = Pointer(self, f"@{function}")
        call = f"call {returned} {function.name}({', '.join(map(str, arguments))})"
        return self.emit(result, call) if result else self.line(call)

    def leave(self, result: Pointer | None = None) -> None:
        """Returns from the function."""
        self.line(f"ret {result if result is not None else 'ptr null'}")
        self.line(f"{self._label()}:")

    @contextlib.contextmanager
    def when(self, condition: Flag) -> Iterator[None]:
        body, after = self._label(), self._label()
        self.line(f"br {condition}, label %{body}, label %{after}\n{body}:")
        yield
        self.line(f"br label %{after}\n{after}:")

    def until[V: Int](self, counter: Variable[V], stop: Size) -> Iterator[V]:
        """Loops while the counter, which the body must advance, is below `stop`."""
        head = self._label()
        self.line(f"br label %{head}\n{head}:")
        index = counter.value
        with self.when(index < stop):
            yield index
            self.line(f"br label %{head}\n{self._label()}:")

    def range(self, start: Size, stop: Size, step: Size = 1) -> Iterator[Int]:
        counter = Variable(self.integer(start))
        for index in self.until(counter, stop):
            yield index
            counter.value = index + step

    def blocks(self, start: Size, stop: Int, length: Size) -> Iterator[tuple[Int, Int]]:
        """Loops over a range in blocks, and gives the start and the length of each. The last may be short."""
        for first in self.range(start, stop, length):
            yield first, (stop - first).at_most(length)

    def vectors(self, length: Int) -> Iterator[tuple[Int, Mask | None]]:
        """Loops over so many floats, and gives the offset of each vector and the mask to store it with."""
        if self.target.has_cheap_masks:
            for offset in self.range(0, length, self.lanes):
                yield offset, self.mask(length, offset)
        else:
            yield from self.whole_vectors(length)

    def whole_vectors(self, length: Int) -> Iterator[tuple[Int, Mask | None]]:
        """The same with a mask for the rest alone. That is twice the code, but faster on cached memory."""
        whole = length - length % self.lanes
        for offset in self.range(0, whole, self.lanes):
            yield offset, None
        with self.when(whole < length):
            yield whole, self.mask(length, whole)

    def clear(self, memory: Pointer, length: Size) -> None:
        for offset, mask in self.vectors(self.integer(length)):
            (memory + offset).store(self.vector(0), mask)

    def _label(self) -> str:
        return f"block{next(self._numbers)}"
