"""The runtime and its work-stealing thread pool: generated code that runs a program's launches.

A program is an array of words: the number of launches, then for each a `Step` header followed by one
(slot, constant) pair for each argument, whose value is `slots[slot] + constant`.

Each thread owns a contiguous share of a launch's tasks, so that it finds its data in its own cache,
and helps with the other shares when that is done. The caller waits only for threads that joined in,
so a worker that the system has descheduled delays nobody.
"""

from __future__ import annotations

from enum import IntEnum

from evenflame._codegen.control import Variable, branches, loop, repeat_while, return_, when
from evenflame._codegen.pointers import Pointer, local_array
from evenflame._codegen.scalars import I32, I64
from evenflame._codegen.system import (
    atomic_add,
    atomic_load,
    atomic_store,
    atomic_swap,
    call_address,
    call_function,
    default_float_mode,
    define,
    function_address,
    pause,
)
from evenflame._codegen.values import Value, as_value, maximum, minimum, split_index

MAX_THREADS = 1024
MAX_KERNEL_WORDS = 2048
LIBC_IMPORTS = (
    "pthread_create",
    "pthread_detach",
    "pthread_mutex_init",
    "pthread_mutex_lock",
    "pthread_mutex_unlock",
    "pthread_cond_init",
    "pthread_cond_wait",
    "pthread_cond_broadcast",
    "sched_yield",
)

_LINE = 16  # Words between fields that different threads write.
_SPINS_BEFORE_SLEEP = 1 << 15  # About a millisecond: longer than Python takes between two operators.
_SPINS_BETWEEN_YIELDS = 1 << 9
_RUNS_PER_SHARE = 8


class Step(IntEnum):
    KERNEL = 0
    TASKS = 1
    GRAIN = 2  # The fewest tasks that are worth handing to a thread.
    ROUNDS = 3
    WORDS = 4


class Slot(IntEnum):
    """The first slots of a run. The program's arguments follow."""

    ZERO = 0
    TEMPORARIES = 1
    SCRATCH = 2


class _Pool(IntEnum):
    """Word offsets in a pool, which starts as zeros."""

    TAKEN = 0
    WORKERS = 1
    NAMED = 2
    TICKET = _LINE  # Odd while a job is open.
    KERNEL = _LINE + 1
    WORDS = _LINE + 2
    TASKS = _LINE + 3
    GRAIN = _LINE + 4
    THREADS = _LINE + 5
    SCRATCH = _LINE + 6
    SCRATCH_SIZE = _LINE + 7
    FIRST_TASK = _LINE + 8
    INSIDE = 2 * _LINE
    FAILED = 2 * _LINE + 1
    SLEEPERS = 3 * _LINE
    MUTEX = 4 * _LINE
    CONDITION = 5 * _LINE
    CLAIMED = 6 * _LINE  # One line for each share: how many of its tasks are taken.


POOL_BYTES = 8 * (_Pool.CLAIMED + MAX_THREADS * _LINE)


def define_runtime() -> None:
    """Define `execute(program, slots, pool, threads, scratch_size, failure)` in the open module.

    It returns 0, or 1 after writing the failed launch's position and detail to `failure`.
    """
    with define("do_tasks", 2) as (pool, thread):
        _do_tasks(Pointer.at(pool, I64), thread)
    with define("worker", 1) as (pool,):
        _worker(Pointer.at(pool, I64))
    with define("execute", 6) as (program, slots, pool, threads, scratch_size, failure):
        failed = Variable(0)
        with default_float_mode():
            pointers = (Pointer.at(address, I64) for address in (program, slots, pool, failure))
            failed.value = _execute(threads, scratch_size, *pointers)
        return_(failed.value)


def _execute(
    threads: Value, scratch_size: Value, program: Pointer, slots: Pointer, pool: Pointer, failure: Pointer
) -> Value:
    words = local_array(I64, 1 + MAX_KERNEL_WORDS)
    position, cursor, failed = Variable(0), Variable(1), Variable(0)
    with repeat_while(lambda: (position.value < program[0]) & (failed.value == 0)):
        step = program + cursor.value
        pairs = step + len(Step)
        for word in loop(step[Step.WORDS]):
            words[1 + word] = slots[pairs[2 * word]] + pairs[2 * word + 1]
        useful = minimum(threads, split_index(step[Step.TASKS], step[Step.GRAIN])[0])
        shared = Variable(False)
        with when(useful > 1):
            # While another caller has the pool, this one works alone.
            shared.value = atomic_swap(pool + _Pool.TAKEN, 1) == 0
        tasks = step[Step.TASKS]
        for in_parallel in branches(shared.value):
            if in_parallel:
                pool[_Pool.SCRATCH], pool[_Pool.SCRATCH_SIZE] = slots[Slot.SCRATCH], scratch_size
                for first_task in loop(0, step[Step.ROUNDS] * tasks, tasks):
                    with when(failed.value == 0):
                        failed.value = _share(pool, step, words, useful, first_task)
                atomic_store(pool + _Pool.TAKEN, 0)
            else:
                all_tasks = step[Step.ROUNDS] * tasks
                failed.value = call_address(step[Step.KERNEL], words, 0, all_tasks, slots[Slot.SCRATCH])
        with when(failed.value != 0):
            failure[0], failure[1] = position.value, words[0]
        cursor.value += len(Step) + 2 * step[Step.WORDS]
        position.value += 1
    return failed.value


def _share(pool: Pointer, step: Pointer, words: Pointer, threads: Value, first_task: Value) -> Value:
    _start_workers(pool, threads - 1)
    pool[_Pool.KERNEL], pool[_Pool.WORDS], pool[_Pool.TASKS] = step[Step.KERNEL], words.address, step[Step.TASKS]
    pool[_Pool.GRAIN] = maximum(step[Step.GRAIN], split_index(step[Step.TASKS], threads * _RUNS_PER_SHARE)[0])
    pool[_Pool.THREADS], pool[_Pool.FIRST_TASK], pool[_Pool.FAILED] = threads, first_task, 0
    for share in loop(threads):
        pool[_Pool.CLAIMED + share * _LINE] = 0
    atomic_add(pool + _Pool.TICKET, 1)
    with when(atomic_load(pool + _Pool.SLEEPERS) > 0):
        _libc("pthread_mutex_lock", pool + _Pool.MUTEX)
        _libc("pthread_cond_broadcast", pool + _Pool.CONDITION)
        _libc("pthread_mutex_unlock", pool + _Pool.MUTEX)
    call_function("do_tasks", pool, 0)
    atomic_add(pool + _Pool.TICKET, 1)
    spins = Variable(0)
    with repeat_while(lambda: atomic_load(pool + _Pool.INSIDE) > 0):
        _spin(spins)
    return pool[_Pool.FAILED]


def _start_workers(pool: Pointer, wanted: Value) -> None:
    """A thread that cannot be created is not missed: the others take its share."""
    with when(pool[_Pool.WORKERS] == 0):
        _libc("pthread_mutex_init", pool + _Pool.MUTEX, 0)
        _libc("pthread_cond_init", pool + _Pool.CONDITION, 0)
    handle = local_array(I64, 1)
    for _ in loop(pool[_Pool.WORKERS], wanted):
        with when(_libc("pthread_create", handle, 0, function_address("worker"), pool) == 0):
            _libc("pthread_detach", handle[0])
        pool[_Pool.WORKERS] += 1


def _worker(pool: Pointer) -> None:
    thread = atomic_add(pool + _Pool.NAMED, 1) + 1
    seen, spins = Variable(0), Variable(0)
    with default_float_mode(), repeat_while(lambda: as_value(True)):
        ticket = atomic_load(pool + _Pool.TICKET)
        with when((ticket != seen.value) & ((ticket & 1) == 1)):
            atomic_add(pool + _Pool.INSIDE, 1)
            # The job may have closed before we were counted, and its fields be changing.
            with when(atomic_load(pool + _Pool.TICKET) == ticket), when(thread < pool[_Pool.THREADS]):
                call_function("do_tasks", pool, thread)
                spins.value = 0
            atomic_add(pool + _Pool.INSIDE, -1)
        seen.value = ticket
        _spin(spins)
        with when(spins.value > _SPINS_BEFORE_SLEEP):
            _sleep_until_next_job(pool, ticket)
            spins.value = _SPINS_BEFORE_SLEEP // 2


def _sleep_until_next_job(pool: Pointer, ticket: Value) -> None:
    _libc("pthread_mutex_lock", pool + _Pool.MUTEX)
    atomic_add(pool + _Pool.SLEEPERS, 1)
    with repeat_while(lambda: atomic_load(pool + _Pool.TICKET) == ticket):
        _libc("pthread_cond_wait", pool + _Pool.CONDITION, pool + _Pool.MUTEX)
    atomic_add(pool + _Pool.SLEEPERS, -1)
    _libc("pthread_mutex_unlock", pool + _Pool.MUTEX)


def _do_tasks(pool: Pointer, thread: Value) -> None:
    threads, tasks, grain = pool[_Pool.THREADS], pool[_Pool.TASKS], pool[_Pool.GRAIN]
    kernel, words = pool[_Pool.KERNEL], pool[_Pool.WORDS]
    scratch = pool[_Pool.SCRATCH] + thread * pool[_Pool.SCRATCH_SIZE]
    for turn in loop(threads):
        share = split_index(thread + turn, threads)[1]
        start, stop = (pool[_Pool.FIRST_TASK] + split_index(tasks * edge, threads)[0] for edge in (share, share + 1))
        _drain_share(pool, pool + (_Pool.CLAIMED + share * _LINE), start, stop, grain, (kernel, words, scratch))


def _drain_share(
    pool: Pointer, claimed: Pointer, start: Value, stop: Value, grain: Value, job: tuple[Value, Value, Value]
) -> None:
    kernel, words, scratch = job
    first = Variable(start + atomic_add(claimed, grain))
    with repeat_while(lambda: first.value < stop):
        with when(call_address(kernel, words, first.value, minimum(first.value + grain, stop), scratch) != 0):
            atomic_store(pool + _Pool.FAILED, 1)
        first.value = start + atomic_add(claimed, grain)


def _spin(spins: Variable) -> None:
    pause()
    spins.value += 1
    with when((spins.value & (_SPINS_BETWEEN_YIELDS - 1)) == 0):
        _libc("sched_yield")


def _libc(name: str, *arguments: Pointer | Value | int) -> Value:
    return call_function(name, *arguments, returns=I32)
