"""The generated code with which threads share the items of a job."""

from collections.abc import Callable

from cnnlab.ops.kernels.code import Code, Variable
from cnnlab.ops.kernels.compiler import call
from cnnlab.ops.kernels.memory import shared_word, thread_scratch
from cnnlab.ops.kernels.structs import call_xla
from cnnlab.ops.kernels.values import Flag, Int, Int32, Pointer, Size

LAUNCHES = "cnnlab_launches"  # A word that counts the jobs for which helpers were called.
AWAKE_CYCLES = 15_000_000  # About 5 ms.
RUSAGE_THREAD, RUSAGE_WORDS = 1, 18  # Of Linux's `getrusage`.
FLUSH_DENORMALS = 0x9FC0  # The floating-point mode in which XLA's own code runs.

# The words of a job, which the workers share. Then come the kernel's sizes and the buffers' addresses.
WORKERS, COUNTERS, ITEMS_LEFT, HOLDERS, ITEMS, SCRATCH, KERNEL, API, FUTURE, LAUNCH, ARGUMENTS = range(11)
COUNTER_WORDS = 8  # Last comes a counter of items for each worker, in a line of the cache of its own.


def add_atomically(place: Pointer, amount: Size) -> Int:
    """Gives the number that was there before."""
    return place.code.emit(Int, f"atomicrmw add {place}, {place.code.integer(amount)} acq_rel")


def release(job: Pointer) -> None:
    with job.code.when(add_atomically(job.word(HOLDERS), -1).equals(1)):
        job.code.call_c("free", job)


def work(code: Code, job: Pointer, scratch: Pointer) -> None:
    """Takes the items of its own stretch, so that it goes through memory in order, and then the others'.

    The stretch follows from the core, so a core meets the images that it cached in the kernel before.
    Whoever ends the last item tells XLA, so no thread has to wait for another.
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
        taken = Variable(add_atomically(counter, 1))
        for item in code.until(taken, (stretch + 1) * items // workers):
            code.call_c(job.word(KERNEL).read(Pointer), item, scratch, job.word(ARGUMENTS), result=Pointer)
            taken.value, done.value = add_atomically(counter, 1), done.value + 1
    code.call_c("llvm.x86.sse.ldmxcsr", modes)
    is_last = add_atomically(job.word(ITEMS_LEFT), done.value * -1).equals(done.value) & (done.value > 0)
    api, future = job.word(API).read(Pointer), job.word(FUTURE).read(Pointer)
    release(job)
    with code.when(is_last & future.address().differs(0)):
        call_xla(api, "Future_SetAvailable", future=future)


def help_out(code: Code, job: Pointer) -> None:
    """A task for XLA's threads, which then looks out for the next job. Without memory it takes no items."""
    scratch = call(code, thread_scratch, job.word(SCRATCH).read(Int))
    with code.when(scratch.address().equals(0)):
        release(job)
        code.leave()
    launch = job.word(LAUNCH).read(Int)
    call(code, work, job, scratch)
    stay_awake(shared_word(code, LAUNCHES), lambda launches: launches < launch + 1)


def stay_awake(place: Pointer, is_worth_it: Callable[[Int], Flag]) -> None:
    """Spins while that holds of a word which other threads change, unless the core has other work.

    A virtual core that falls asleep can take milliseconds to come back, and so miss several kernels.
    """
    code = place.code
    displacements = _displacements(code)
    now = Variable(code.call_c("llvm.readcyclecounter", result=Int))
    end = now.value + AWAKE_CYCLES
    for _ in code.until(now, end):
        now.value = end
        with code.when(is_worth_it(code.emit(Int, f"load atomic i64, {place} acquire, align 8"))):
            code.call_c("sched_yield", result=Int32)
            with code.when(_displacements(code).equals(displacements)):
                now.value = code.call_c("llvm.readcyclecounter", result=Int)


def _displacements(code: Code) -> Int:
    """How often this thread has had to leave its core to another. Pauses of a virtual core do not count."""
    usage = code.stack(f"[{RUSAGE_WORDS} x i64]")
    code.call_c("getrusage", Int32(code, str(RUSAGE_THREAD)), usage, result=Int32)
    return usage.word(RUSAGE_WORDS - 1).read(Int)  # `ru_nivcsw`
