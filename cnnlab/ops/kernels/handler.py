"""The generated code that XLA calls: it checks a call, and shares the kernel's items among XLA's threads.

A call has one attribute, an array of integers: the `Header`, the kernel's sizes, and then for each buffer
its rank and its dimensions.
"""

import ctypes
from typing import NamedTuple

from cnnlab.ops.kernels import abi
from cnnlab.ops.kernels.code import Code, Variable
from cnnlab.ops.kernels.compiler import call
from cnnlab.ops.kernels.memory import ask_for_huge_pages, thread_scratch
from cnnlab.ops.kernels.values import Flag, Int, Int32, Pointer, Size, Value

LARGE = 2**15  # Bytes from which an output is worth huge pages.
MOST_AROUND = 2**27
FLUSH_DENORMALS = 0x9FC0  # The floating-point mode in which XLA's own code runs.


class Header(NamedTuple):
    items: Size
    most_workers: Size
    scratch: Size  # Floats for each worker.
    number_type: Size  # Of all the buffers, as XLA names it.


# The words of a job, which the workers share. Then come the kernel's sizes and the buffers' addresses.
WORKERS, COUNTERS, ITEMS_LEFT, HOLDERS, ITEMS, SCRATCH, KERNEL, API, FUTURE, ARGUMENTS = range(10)
COUNTER_WORDS = 8  # Last comes a counter of items for each worker, in a line of the cache of its own.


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


def _xla(api: Pointer, function: str, **fields: Value | int) -> tuple[Pointer, Struct]:
    """Calls a function of XLA. Gives what it returned, which for most is an error or null, and its fields."""
    code, name = api.code, f"{function}_Args"
    size = ctypes.sizeof(abi.layout(name))
    arguments = Struct(name, code.stack(f"[{size // 8} x i64]"))
    for field, value in {"struct_size": size, "extension_start": 0, **fields}.items():
        arguments.set(field, value)
    table = api + ctypes.sizeof(abi.layout("Api")) // 4
    address = table.word(abi.functions().index(function)).read(Pointer)
    return code.call_c(address, arguments.pointer, result=Pointer), arguments


def _refuse(api: Pointer, is_wrong: Flag, message: str, cause: str = "INVALID_ARGUMENT") -> None:
    code = api.code
    with code.when(is_wrong):
        text = code.string(f"A cnnlab kernel {message}.")
        code.leave(_xla(api, "Error_Create", message=text, errc=abi.CONSTANTS[f"Error_Code_{cause}"])[0])


def _add_atomically(place: Pointer, amount: Size) -> Int:
    """Gives the number that was there before."""
    return place.code.emit(Int, f"atomicrmw add {place}, {place.code.integer(amount)} acq_rel")


def _release(job: Pointer) -> None:
    with job.code.when(_add_atomically(job.word(HOLDERS), -1).equals(1)):
        job.code.call_c("free", job)


def work(code: Code, job: Pointer, scratch: Pointer) -> None:
    """Takes the items of its own stretch, so that it goes through memory in order, and then the others'.

    The stretch follows from the core, so a core meets the images that it cached in the kernel before.
    Whoever ends the last item tells XLA, so no thread ever waits.
    """
    modes = code.stack("[2 x i32]")
    code.call_c("llvm.x86.sse.stmxcsr", modes)
    (modes + 1).write(Int32(code, str(FLUSH_DENORMALS)))
    code.call_c("llvm.x86.sse.ldmxcsr", modes + 1)
    workers, items = job.word(WORKERS).read(Int), job.word(ITEMS).read(Int)
    own, done = code.call_c("sched_getcpu", result=Int32).widen().at_least(0), Variable(code.integer(0))
    for turn in code.range(own, own + workers):
        stretch = turn % workers
        counter = job.word(COUNTERS).read(Pointer).word(stretch * COUNTER_WORDS)
        taken = Variable(_add_atomically(counter, 1))
        for item in code.until(taken, (stretch + 1) * items // workers):
            code.call_c(job.word(KERNEL).read(Pointer), item, scratch, job.word(ARGUMENTS), result=Pointer)
            taken.value, done.value = _add_atomically(counter, 1), done.value + 1
    code.call_c("llvm.x86.sse.ldmxcsr", modes)
    is_last = _add_atomically(job.word(ITEMS_LEFT), done.value * -1).equals(done.value) & (done.value > 0)
    api, future = job.word(API).read(Pointer), job.word(FUTURE).read(Pointer)
    _release(job)
    with code.when(is_last & future.address().differs(0)):
        _xla(api, "Future_SetAvailable", future=future)


def help_out(code: Code, job: Pointer) -> None:
    """A task for XLA's threads. Without memory it leaves the items to the others."""
    scratch = call(code, thread_scratch, job.word(SCRATCH).read(Int))
    with code.when(scratch.address().equals(0)):
        _release(job)
        code.leave()
    call(code, work, job, scratch)


def handle(
    code: Code, call_frame: Pointer, kernel: Pointer, counts: tuple[Int, Int, Int], helper: Pointer
) -> None:
    """Runs a kernel. `counts` are those of its sizes, inputs and outputs; `helper` is `help_out`."""
    frame, (sizes, inputs, outputs) = Struct("CallFrame", call_frame), counts
    api, context = frame.address("api"), frame.address("ctx")
    is_short = frame.number("struct_size") < frame.layout.future.offset
    major = Struct("Api", api).inner("api_version").number("major_version")
    _refuse(api, is_short | major.differs(abi.MAJOR_VERSION), "was written for another version of XLA")
    _answer_query(code, frame)
    numbers = _checked_numbers(code, frame, counts)
    header = Header(*(numbers.word(index).read(Int) for index in range(len(Header._fields))))

    threads = code.stack("i64")
    threads.write(code.integer(1))
    _has_failed(api, _xla(api, "ThreadPool_NumThreads", ctx=context, num_threads=threads)[0])
    workers = threads.read(Int).at_most(header.most_workers).at_least(1)
    scratch = call(code, thread_scratch, header.scratch)
    arguments_end = sizes + inputs + outputs + ARGUMENTS
    job = code.call_c("malloc", (arguments_end + (workers + 1) * COUNTER_WORDS) * 8, result=Pointer)
    has_failed = job.address().equals(0) | scratch.address().equals(0)
    with code.when(has_failed):
        code.call_c("free", job)
    _refuse(api, has_failed, "is out of memory", "RESOURCE_EXHAUSTED")
    for index in code.range(0, sizes):
        job.word(index + ARGUMENTS).write(numbers.word(index + len(header)).read(Int))
    for index in code.range(0, inputs + outputs):
        job.word(index + sizes + ARGUMENTS).write(_buffer(frame, index, inputs).address("data"))

    for index in code.range(inputs, inputs + outputs):
        _ask_for_huge_pages(code, _buffer(frame, index, inputs))

    counters = job.word(arguments_end + COUNTER_WORDS)
    for worker in code.range(0, workers):
        counters.word(worker * COUNTER_WORDS).write(worker * header.items // workers)
    words = {WORKERS: workers, COUNTERS: counters, HOLDERS: workers, FUTURE: code.integer(0)}
    words |= {
        ITEMS: header.items,
        ITEMS_LEFT: header.items,
        SCRATCH: header.scratch,
        KERNEL: kernel,
        API: api,
    }
    for word, value in words.items():
        job.word(word).write(value)
    with code.when(workers > 1):
        future = _xla(api, "Future_Create", future=0)[1].address("future")
        frame.set("future", future)
        job.word(FUTURE).write(future)
    for _ in code.range(1, workers):
        error, _ = _xla(api, "ThreadPool_Schedule", ctx=context, task=helper, data=job)
        with code.when(_has_failed(api, error)):
            _release(job)
    call(code, work, job, scratch)


def _ask_for_huge_pages(code: Code, buffer: Struct) -> None:
    """XLA's memory is mostly fresh in each call, and faulting it in by small pages is slow.

    The advice covers the neighbourhood too, since a small array that came first would bring small pages.
    """
    size = Variable(code.integer(4))
    for axis in code.range(0, buffer.number("rank")):
        size.value *= buffer.address("dims").word(axis).read(Int)
    with code.when(size.value > LARGE):
        around = (size.value * 16).at_most(MOST_AROUND)
        ask_for_huge_pages(buffer.address("data") + around // 4 * -1, size.value + 2 * around)


def _has_failed(api: Pointer, error: Pointer) -> Flag:
    """Drops the error, if there is one. Without XLA's threads the calling one does all the work."""
    has_failed = error.address().differs(0)
    with api.code.when(has_failed):
        _xla(api, "Error_Destroy", error=error)
    return has_failed


def _answer_query(code: Code, frame: Struct) -> None:
    """XLA first calls a handler to ask which version of the interface it was written for."""
    extension = Struct("Metadata_Extension", frame.address("extension_start"))
    with code.when(extension.pointer.address().differs(0)):
        kind = extension.inner("extension_base").number("type")
        with code.when(kind.equals(abi.CONSTANTS["Extension_Metadata"])):
            metadata = Struct("Metadata", extension.address("metadata"))
            for field, number in zip(("major_version", "minor_version"), abi.version(), strict=True):
                metadata.inner("api_version").set(field, number)
            metadata.set("traits", 0)
            metadata.inner("state_type_id").set("type_id", 0)
            code.leave()


def _buffer(frame: Struct, index: Int, inputs: Int) -> Struct:
    argument = frame.inner("args").address("args").word(index)
    result = frame.inner("rets").address("rets").word(index - inputs)
    return Struct("Buffer", (index < inputs).where(argument, result).read(Pointer))


def _checked_numbers(code: Code, frame: Struct, counts: tuple[Int, Int, Int]) -> Pointer:
    """The call's attribute. Refuses a call whose buffers are not the ones that it was planned for."""
    api, (sizes, inputs, outputs), constants = frame.address("api"), counts, abi.CONSTANTS
    arguments, results, attributes = (frame.inner(name) for name in ("args", "rets", "attrs"))
    is_wrong = frame.number("stage").differs(constants["ExecutionStage_EXECUTE"])
    for struct, count in (arguments, inputs), (results, outputs), (attributes, code.integer(1)):
        is_wrong |= struct.number("size").differs(count)
    _refuse(api, is_wrong, "got the wrong number of arguments")
    is_wrong_kind = Variable(is_wrong)
    for struct, kind in (
        (arguments, "ArgType_BUFFER"),
        (results, "RetType_BUFFER"),
        (attributes, "AttrType_ARRAY"),
    ):
        for index in code.range(0, struct.number("size")):
            is_wrong_kind.value |= (
                (struct.address("types") + index).read(Int32).widen().differs(constants[kind])
            )
    _refuse(api, is_wrong_kind.value, "got the wrong kind of argument")

    array = Struct("Array", attributes.address("attrs").read(Pointer))
    _refuse(api, array.number("dtype").differs(constants["DataType_S64"]), "got the wrong kind of sizes")
    numbers, cursor = array.address("data"), Variable(sizes + len(Header._fields))
    for index in code.range(0, inputs + outputs):
        buffer, first = _buffer(frame, index, inputs), cursor.value
        rank = buffer.number("rank")
        cursor.value = first + rank + 1
        _refuse(api, cursor.value > array.number("size"), "got the wrong shape")
        number_type = numbers.word(Header._fields.index("number_type")).read(Int)
        _refuse(api, buffer.number("dtype").differs(number_type), "got the wrong type of number")
        is_wrong_shape = Variable(numbers.word(first).read(Int).differs(rank))
        for axis in code.range(0, rank):
            planned = numbers.word(first + axis + 1).read(Int)
            is_wrong_shape.value |= buffer.address("dims").word(axis).read(Int).differs(planned)
        _refuse(api, is_wrong_shape.value, "got the wrong shape")
    return numbers
