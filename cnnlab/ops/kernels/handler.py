"""The generated code that XLA calls: it checks a call, and shares the kernel's items among XLA's threads.

A call has one attribute, an array of integers: the `Header`, the kernel's sizes, and then for each buffer
its rank and its dimensions.
"""

from typing import NamedTuple

from cnnlab.ops.kernels import abi
from cnnlab.ops.kernels.code import Code, Variable
from cnnlab.ops.kernels.compiler import call
from cnnlab.ops.kernels.memory import ask_for_huge_pages, shared_word, thread_scratch
from cnnlab.ops.kernels.structs import Struct, call_xla
from cnnlab.ops.kernels.values import Flag, Int, Int32, Pointer, Size
from cnnlab.ops.kernels.workers import (
    API,
    ARGUMENTS,
    COUNTER_WORDS,
    COUNTERS,
    FUTURE,
    HOLDERS,
    ITEMS,
    ITEMS_LEFT,
    KERNEL,
    LAUNCH,
    LAUNCHES,
    SCRATCH,
    WORKERS,
    add_atomically,
    release,
    stay_awake,
    work,
)

LARGE = 2**15  # Bytes from which an output is worth huge pages.
MOST_AROUND = 2**27


class Header(NamedTuple):
    items: Size
    most_workers: Size
    scratch: Size  # Floats for each worker.
    number_type: Size  # Of all the buffers, as XLA names it.


def _refuse(api: Pointer, is_wrong: Flag, message: str, cause: str = "INVALID_ARGUMENT") -> None:
    code = api.code
    with code.when(is_wrong):
        text = code.string(f"A cnnlab kernel {message}.")
        code.leave(call_xla(api, "Error_Create", message=text, errc=abi.CONSTANTS[f"Error_Code_{cause}"])[0])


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
    _has_failed(api, call_xla(api, "ThreadPool_NumThreads", ctx=context, num_threads=threads)[0])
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
    words = {WORKERS: workers, COUNTERS: counters, HOLDERS: workers + 1, FUTURE: code.integer(0)}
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
        future = call_xla(api, "Future_Create", future=0)[1].address("future")
        frame.set("future", future)
        job.word(FUTURE).write(future)
    launches = shared_word(code, LAUNCHES)
    job.word(LAUNCH).write(launches.read(Int) + 1)
    for _ in code.range(1, workers):
        error, _ = call_xla(api, "ThreadPool_Schedule", ctx=context, task=helper, data=job)
        with code.when(_has_failed(api, error)):
            release(job)
    with code.when(workers > 1):
        add_atomically(launches, 1)
    call(code, work, job, scratch)
    stay_awake(job.word(ITEMS_LEFT), lambda left: left > 0)
    release(job)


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
        call_xla(api, "Error_Destroy", error=error)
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
