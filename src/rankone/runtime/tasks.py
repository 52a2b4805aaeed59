"""Runs numbered tasks on the caller and the pool. It knows nothing of what they do."""

from collections.abc import Callable
from typing import Annotated

from rankone.codegen import atomics
from rankone.codegen.control import call_through, function, leave, loop, repeat, subroutine, when
from rankone.codegen.machine import FloatMode
from rankone.codegen.memory import NULL, Cursor, Pointer, stack
from rankone.codegen.structs import Flag, Struct
from rankone.codegen.types import HUGE, I64
from rankone.codegen.values import Int, Value, Variable, minimum, select
from rankone.kernels.plan.plan import whole_lines
from rankone.kernels.worker import CYCLES_A_LOOK, Worker
from rankone.runtime import pool, settings, workspace
from rankone.runtime.bridge import FAILED, Deferred
from rankone.runtime.pool import Team
from rankone.runtime.signals import interrupted
from rankone.runtime.workspace import Workspace

_MOST_ON_STACK = 2560  # bytes of scratch space; a frame under a page needs no probe on Windows


class Job(Struct):
    """The team comes first, so the two have one address. Sizes are in bytes."""

    team: Team
    do_task: Pointer  # do_task(job, worker, task)
    conclude: Pointer  # conclude(job), if not NULL, runs on the caller after the last task
    tasks: Int
    scratch: Int  # for each thread; a multiple of the cache line
    shared_size: Int

    shared: Pointer
    places: Annotated[Pointer, I64]  # whether each thread's scratch space is taken
    memory: Pointer
    next_task: Int
    stop: Int
    errors: Int


@Deferred
def run_job(job: Job, threads: Int, cycles: Int) -> Int:
    """Returns the floating-point errors that the tasks raised, or FAILED with an exception set."""
    team, flags = job.team, whole_lines(threads * I64.size)
    team.update(
        work=_help.address, members=minimum(threads, job.tasks), limit=settings.shared_limit()
    )
    job.update(next_task=0, stop=0, errors=0, memory=NULL)
    space = Cursor(NULL)
    with when(job.scratch + job.shared_size > 0):
        space.set(workspace.claim(threads * job.scratch + flags + job.shared_size))
        with when(space == NULL):
            leave(FAILED)
        places = Workspace(space).data + threads * job.scratch
        job.update(memory=Workspace(space).data, places=places, shared=places + flags)
        for place in loop(threads):
            job.places[place] = (place == 0).to(I64)

    mode = FloatMode()
    with pool.leading(team, cycles, lambda: _look(job)):
        _take_tasks(job, 0)
    with when((job.conclude != NULL) & (job.stop == 0)):
        call_through(job.conclude, job)
    errors = mode.restore() | job.errors
    with when(space != NULL):
        workspace.release(Workspace(space))
    return select(job.stop == 0, errors, FAILED)


def fits_on_stack(scratch: Int) -> Value:
    return scratch <= _MOST_ON_STACK


def run_briefly(work: Callable[[Worker], object]) -> Int:
    """As `run_job`, for work that needs no thread, workspace or look for Ctrl-C."""
    mode = FloatMode()
    work(Worker.local(memory=stack(_MOST_ON_STACK), kept=NULL, until_look=HUGE))
    return mode.restore()


@function
def _help(job: Job) -> None:
    """A guest's share. There are never more members than places, so it finds one."""
    mode, place = FloatMode(), Variable(1)
    with when(job.scratch > 0):
        with repeat(lambda: ~atomics.replace(job.places + place, 0, 1)):
            place.set(place % (job.team.members - 1) + 1)
    _take_tasks(job, place)
    with when(job.scratch > 0):
        atomics.exchange(job.places + place, 0)
    errors = mode.restore()
    with when(errors != 0):
        atomics.set_bits(job.field("errors"), errors)


@subroutine
def _take_tasks(job: Job, place: Int) -> None:
    worker = Worker.local(memory=job.memory + place * job.scratch, kept=NULL, job=job.address)
    worker.update(look=_look.address, until_look=CYCLES_A_LOOK)
    with repeat(lambda: atomics.read(job.field("stop")) == 0):
        task = atomics.fetch_add(job.field("next_task"), 1)
        with when(task >= job.tasks):
            leave()
        with when((task + 1 < job.tasks) & (job.team.members > 1)):
            pool.invite(job.team)
        call_through(job.do_task, job, worker, task)
        with when((place > 0) & pool.is_crowded(job.team)):
            leave()


@subroutine
def _look(job: Job) -> Flag:
    with when(atomics.read(job.field("stop")) == 0):
        with when(interrupted()):
            atomics.exchange(job.field("stop"), 1)
    return atomics.read(job.field("stop")) != 0
