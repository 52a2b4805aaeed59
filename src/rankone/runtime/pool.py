"""Native worker threads, which never touch Python, and which all callers share.

A caller always works on its own job. Before each task, a member of its team invites up to two idle
workers, as long as fewer threads are running in the process than the limit. So 64 threads wake in
six steps, and a worker that one job has finished with soon joins another.
"""

import ctypes
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rankone.codegen import atomics
from rankone.codegen.control import (
    Function,
    call_through,
    function,
    leave,
    loop,
    otherwise,
    repeat,
    subroutine,
    when,
)
from rankone.codegen.lifetime import immortal
from rankone.codegen.machine import pause
from rankone.codegen.memory import NULL, Pointer
from rankone.codegen.sharing import Shared, load_plain
from rankone.codegen.structs import Flag, Struct
from rankone.codegen.types import I32, I64
from rankone.codegen.values import Int, Value, Variable, constant, minimum, select
from rankone.runtime import abi
from rankone.runtime.environment import MOST_THREADS

_SPINS = 4000  # 50 to 200 µs by CPU: spans the Python between two products, and no more
# Waking a sleeper costs the caller about 10 µs, and it arrives some 50 µs later. A single short
# job can't repay that, but a burst of them can, so sleepers are woken once for each so much work.
_CYCLES_TO_WAKE = 600_000
_MICROSECONDS_A_LOOK = 50_000  # how often a caller that waits for its guests looks for Ctrl-C
_SEAT_SPACING = 128  # so that no two seats share a line, or a pair of lines fetched together
_AWAITED = 1 << 32  # added to a team's guests once its caller has gone to sleep


class Team(Struct):
    """It lies on its caller's stack, and lasts only while it has guests or its caller sleeps."""

    work: Pointer  # work(team) is what a guest does
    members: Int  # at most, with the caller
    limit: Int  # the most threads that may run in the process, for a guest to be one of them
    guests: Int  # invited or at work
    wakes: Flag  # sleepers may be invited
    done: Pointer  # a lock that the last guest releases, if the caller is asleep
    forks: Int


class Seat(Struct):
    team: Pointer  # NULL while idle, then the team that invites it, then the seat itself
    asleep: Int
    wake: Pointer  # a lock that stays locked; releasing it wakes the worker


class Pool(Struct):
    running: Int  # callers and workers
    workers: Int
    hiring: Int  # a lock around changes to `workers`
    cycles_unwoken: Int
    forks: Int
    seats: Pointer


_pool = Shared(Pool)
_seats = immortal(ctypes.c_char * (_SEAT_SPACING * MOST_THREADS))
_pool.python.seats = ctypes.addressof(_seats)


def _seat(number: Int) -> Seat:
    return Seat(_pool.native.seats + number * _SEAT_SPACING)


def _read(struct: Struct, name: str) -> Value:
    return atomics.read(struct.field(name))


def _add(struct: Struct, name: str, change: int) -> Int:
    """Gives what the field was."""
    return atomics.fetch_add(struct.field(name), change)


def _acquire(lock: Pointer, microseconds: int = -1) -> Value:
    return abi.acquire_lock(lock, microseconds, constant(0, I32)) == 1


def _new_held_lock() -> Pointer:
    lock = Pointer(abi.new_lock())
    with when(lock != NULL):
        _acquire(lock)
    return lock


def _spin_until(condition: Callable[[], Value]) -> None:
    spins = Variable(0)
    with repeat(lambda: ~condition() & (spins < _SPINS)):
        pause()
        spins.set(spins + 1)


def _call(seat: Seat, team: Pointer) -> Value:
    """Hand an idle worker a team, and wake it. Says whether it was idle."""
    with when(called := atomics.replace(seat.field("team"), NULL, team)):
        with when(_read(seat, "asleep") != 0):
            with when(atomics.exchange(seat.field("asleep"), 0) != 0):
                abi.release_lock(seat.wake)
    return called


@contextmanager
def leading(team: Team, cycles: Int, look: Callable[[], object]) -> Iterator[None]:
    """The block is the caller's own work, in which it may `invite`. Its guests are awaited."""
    pool = _pool.native
    team.update(guests=0, wakes=False, forks=pool.forks)
    others = _add(pool, "running", 1)
    with when(team.members > 1):
        pool.cycles_unwoken += cycles
        with when(pool.cycles_unwoken >= _CYCLES_TO_WAKE):
            pool.update(cycles_unwoken=0)
            team.update(wakes=True)
            _hire(minimum(others + team.members, team.limit) - 1)
    yield
    # A signal handler may have forked, and in the child the guests no longer exist.
    with when(pool.forks == team.forks):
        _add(pool, "running", -1)
        _await_guests(team, look)


@subroutine
def invite(team: Team) -> None:
    pool, invited = _pool.native, Variable(0)
    for number in loop(_read(pool, "workers")):
        full = (_read(team, "guests") + 1 >= team.members) | (_read(pool, "running") >= team.limit)
        with when(full | (invited == 2)):
            leave()
        seat = _seat(number)
        with when((_read(seat, "team") == NULL) & (team.wakes | (_read(seat, "asleep") == 0))):
            # Others invite too, so the places are taken first, and given back if there were none.
            guests, running = _add(team, "guests", 1), _add(pool, "running", 1)
            placed = Variable((guests + 1 < team.members) & (running < team.limit))
            with when(placed):
                placed.set(_call(seat, team.address))
            invited.set(invited + placed.to(I64))
            with when(~placed):
                _add(pool, "running", -1), _add(team, "guests", -1)


def is_crowded(team: Team) -> Value:
    """Whether a guest should leave, because more callers have come."""
    return _read(_pool.native, "running") > team.limit


def _await_guests(team: Team, look: Callable[[], object]) -> None:
    """Withdraw the invitations that no one has taken up, so that a late worker delays nobody."""
    pool = _pool.native
    for number in loop(select(_read(team, "guests") > 0, _read(pool, "workers"), 0)):
        with when(_read(_seat(number), "team") == team.address):
            with when(atomics.replace(_seat(number).field("team"), team.address, NULL)):
                _add(pool, "running", -1), _add(team, "guests", -1)
    with repeat(lambda: (_read(team, "guests") > 0) & (pool.forks == team.forks)):
        _spin_until(lambda: _read(team, "guests") == 0)
        with when(_read(team, "guests") > 0):
            team.done = _new_held_lock()
            with when(team.done != NULL):
                with when(_add(team, "guests", _AWAITED) > 0):
                    with repeat(
                        lambda: (
                            ~_acquire(team.done, _MICROSECONDS_A_LOOK) & (pool.forks == team.forks)
                        )
                    ):
                        look()
                abi.free_lock(team.done)
                team.update(guests=0)


@function
def _serve(seat: Seat) -> None:
    """A worker's whole life, which ends when it is handed the pool's address in place of a team."""
    pool = _pool.native
    with repeat(lambda: ~atomics.replace(seat.field("team"), pool.address, seat.address)):
        _spin_until(lambda: _read(seat, "team") != NULL)
        team = Team(_read(seat, "team"))
        with when(team.address == NULL):
            atomics.exchange(seat.field("asleep"), 1)
            # If it is invited just now, then either it takes its flag back or it gets a wake-up.
            with when(_read(seat, "team") == NULL):
                _acquire(seat.wake)
            with otherwise():
                with when(atomics.exchange(seat.field("asleep"), 0) == 0):
                    _acquire(seat.wake)
        with when((team.address != NULL) & (team.address != pool.address)):
            with when(atomics.replace(seat.field("team"), team.address, seat.address)):
                call_through(team.work, team)
                atomics.exchange(seat.field("team"), NULL)
                _add(pool, "running", -1)
                with when(_add(team, "guests", -1) == _AWAITED + 1):
                    abi.release_lock(team.done)


@subroutine
def _hire(wanted: Int) -> None:
    """Start workers until there are `wanted`, or the system refuses."""
    pool = _pool.native
    with when(_read(pool, "workers") >= wanted):
        leave()
    with when(atomics.replace(pool.field("hiring"), 0, 1)):
        started = Variable(True)
        with repeat(lambda: started & (pool.workers < wanted)):
            seat = _seat(pool.workers)
            atomics.exchange(seat.field("team"), NULL)
            with when(seat.wake == NULL):
                seat.wake = _new_held_lock()
            started.set(seat.wake != NULL)
            with when(started), abi.holding_gil():  # Python 3.11 needs it to find the stack size
                started.set(abi.start_thread(_serve.address, seat) != -1)
            atomics.fetch_add(pool.field("workers"), started.to(I64))
        atomics.exchange(pool.field("hiring"), 0)


def dismiss_function() -> Function:
    @function
    def dismiss() -> None:
        pool = _pool.native
        with when(atomics.replace(pool.field("hiring"), 0, 1)):
            for _ in loop(pool.workers):
                seat = _seat(pool.workers - 1)
                with when(_call(seat, pool.address)):
                    with repeat(lambda: _read(seat, "team") == pool.address):  # noqa: B023
                        pause()
                    _add(pool, "workers", -1)
            atomics.exchange(pool.field("hiring"), 0)

    return dismiss


def _before_fork() -> None:
    """Stop idle workers: from 3.12, Python warns if it forks a process that has threads."""
    if _pool.python.workers:
        ctypes.CFUNCTYPE(None)(load_plain(dismiss_function))()
        time.sleep(0.002)  # they can't be joined, but have only to return by now


def _after_fork_in_child() -> None:
    _pool.python.__init__(0, 0, 0, 0, _pool.python.forks + 1)
    ctypes.memset(_seats, 0, len(_seats))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
