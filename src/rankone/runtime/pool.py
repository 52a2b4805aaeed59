"""Native worker threads, which never touch Python.

The caller is member 0 of a team. Member i invites members 2i + 1 and 2i + 2, works, and waits only
for those that turned up. So 64 threads wake in six steps, and a late one delays nobody.
"""

import ctypes
import os
import time
from enum import IntEnum

from rankone.codegen import (
    I32,
    NULL,
    Function,
    Int,
    Operand,
    Pointer,
    Struct,
    Value,
    Variable,
    atomics,
    call_through,
    constant,
    function,
    leave,
    loop,
    minimum,
    otherwise,
    repeat,
    subroutine,
    when,
)
from rankone.codegen.lifetime import immortal
from rankone.codegen.machine import pause
from rankone.runtime import abi
from rankone.runtime.bridge import Shared, load_plain
from rankone.runtime.settings import MOST_THREADS

_SPINS = 4000  # 50 to 200 µs by CPU: spans the Python between two products, and no more
# Waking a sleeper costs the caller about 10 µs and it arrives some 50 µs later. That is done once
# this much work has gone by without it, so that a burst of small products does get its help.
_CYCLES_TO_WAKE = 600_000
_POLL_MICROSECONDS = 50_000  # how often a member that waits for another looks for Ctrl-C
_SEAT_SPACING = 128  # so that no two seats share a line, or a pair of lines fetched together


class State(IntEnum):
    SPINNING = 0
    ASLEEP = 1
    INVITED = 2
    WORKING = 3
    AWAITED = 4  # working, and the member that invited it has gone to sleep
    DISMISSED = 5
    GONE = 6


class Team(Struct):
    work: Pointer  # work(team, member)
    poll: Pointer  # poll(team), called now and then while waiting
    members: Int


class Seat(Struct):
    state: Int
    member: Int
    team: Pointer
    # Two locks used as semaphores: each stays locked, and releasing it wakes whoever waits on it.
    wake: Pointer
    done: Pointer


class Pool(Struct):
    busy: Int
    workers: Int
    cycles_alone: Int
    seats: Pointer


_pool = Shared(Pool)
_seats = immortal(ctypes.c_char * (_SEAT_SPACING * MOST_THREADS))
_pool.python.seats = ctypes.addressof(_seats)


def _seat(member: Operand) -> Seat:
    return Seat(_pool.native.seats + member * _SEAT_SPACING)


def _acquire(lock: Pointer, microseconds: int = -1) -> Value:
    return abi.acquire_lock(lock, microseconds, constant(0, I32)) == 1


def _signal(seat: Seat, state: State) -> None:
    with when(atomics.exchange(seat.field("state"), state) == State.ASLEEP):
        abi.release_lock(seat.wake)


def _spin_while(seat: Seat, state: State) -> None:
    spins = Variable(0)
    with repeat(lambda: (atomics.read(seat.field("state")) == state) & (spins < _SPINS)):
        pause()
        spins.set(spins + 1)


@subroutine
def run(team: Team, cycles: Int) -> None:
    """Have up to `team.members` threads call `team.work`: just this one if the pool is in use."""
    pool = _pool.native
    with when(team.members > 1):
        with when(atomics.replace(pool.field("busy"), 0, 1)):
            pool.cycles_alone += cycles
            awake = (pool.workers > 0) & (atomics.read(_seat(1).field("state")) != State.ASLEEP)
            with when(awake | (pool.cycles_alone >= _CYCLES_TO_WAKE)):
                pool.update(cycles_alone=0)
                _hire(team.members - 1)
                team.members = minimum(team.members, pool.workers + 1)
                _take_part(team, 0)
                atomics.exchange(pool.field("busy"), 0)
                leave()
            atomics.exchange(pool.field("busy"), 0)
    call_through(team.work, team, 0)


@subroutine
def _take_part(team: Team, member: Int) -> None:
    """Invite two guests and work. Then withdraw each invitation, or wait if it was taken up."""
    first, end = 2 * member + 1, minimum(2 * member + 3, team.members)
    for guest in loop(first, end):
        _seat(guest).team = team.address
        _signal(_seat(guest), State.INVITED)
    call_through(team.work, team, member)
    for guest in loop(first, end):
        seat = _seat(guest)
        with when(~atomics.replace(seat.field("state"), State.INVITED, State.SPINNING)):
            _spin_while(seat, State.WORKING)
            with when(atomics.replace(seat.field("state"), State.WORKING, State.AWAITED)):
                with repeat(lambda: ~_acquire(seat.done, _POLL_MICROSECONDS)):  # noqa: B023
                    call_through(team.poll, team)
                    with when(seat.done == NULL):  # a signal handler forked, and this is the child
                        leave()


@function
def _serve(seat: Seat) -> None:
    """A worker's whole life."""
    state = seat.field("state")
    with repeat(lambda: ~atomics.replace(state, State.DISMISSED, State.GONE)):
        _spin_while(seat, State.SPINNING)
        with when(atomics.replace(state, State.INVITED, State.WORKING)):
            _take_part(Team(seat.team), seat.member)
            with when(atomics.exchange(state, State.SPINNING) == State.AWAITED):
                abi.release_lock(seat.done)
        with otherwise():
            with when(atomics.replace(state, State.SPINNING, State.ASLEEP)):
                _acquire(seat.wake)


@subroutine
def _hire(wanted: Int) -> None:
    """Start workers until there are `wanted`, or the system refuses."""
    pool = _pool.native
    for member in loop(pool.workers + 1, wanted + 1):
        seat, started = _seat(member), Variable(False)
        seat.update(state=State.SPINNING, member=member)
        for name in ("wake", "done"):
            with when(getattr(seat, name) == NULL):
                setattr(seat, name, abi.new_lock())
                with when(getattr(seat, name) == NULL):
                    leave()
                _acquire(getattr(seat, name))
        with abi.holding_gil():  # Python 3.11 reads the current thread's state for the stack size
            started.set(abi.start_thread(_serve.address, seat) != -1)
        with when(~started):
            leave()
        pool.workers = member


def _dismiss_function() -> Function:
    @function
    def dismiss() -> None:
        pool = _pool.native
        with when(atomics.replace(pool.field("busy"), 0, 1)):
            for member in loop(1, pool.workers + 1):
                seat = _seat(member)
                _signal(seat, State.DISMISSED)
                with repeat(lambda: atomics.read(seat.field("state")) != State.GONE):  # noqa: B023
                    pause()
            pool.update(workers=0)
            atomics.exchange(pool.field("busy"), 0)

    return dismiss


def _before_fork() -> None:
    """Stop idle workers: from 3.12, Python warns if it forks a process that has threads."""
    if _pool.python.workers:
        ctypes.CFUNCTYPE(None)(load_plain(_dismiss_function))()
        time.sleep(0.002)  # there is no way to join them, and they are only a return from gone


def _after_fork_in_child() -> None:
    _pool.python.busy = _pool.python.workers = 0
    ctypes.memset(_seats, 0, len(_seats))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
