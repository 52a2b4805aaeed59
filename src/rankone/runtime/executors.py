"""Runs a product on the path that it has taken. Each path's code is compiled when first needed."""

from rankone.codegen.control import function, leave, subroutine, when
from rankone.codegen.memory import NULL, Pointer
from rankone.codegen.structs import Struct
from rankone.codegen.values import Int, as_value, maximum, minimum
from rankone.kernels.numbers.arithmetic import GROUP
from rankone.kernels.plan.grid import (
    CYCLES_A_THREAD,
    add_partial_sums,
    cut_into_tasks,
    find_task,
    partial_size,
)
from rankone.kernels.plan.path import Path
from rankone.kernels.plan.plan import Plan
from rankone.kernels.product import Product
from rankone.kernels.worker import Worker
from rankone.runtime import settings
from rankone.runtime.bridge import Deferred, fail_if
from rankone.runtime.tasks import Job, fits_on_stack, run_briefly, run_job


class ProductJob(Struct):
    job: Job
    product: Pointer
    plan: Pointer


@Deferred
def _cut(product: Product, plan: Plan, most_rows: Int, most_columns: Int) -> Int:
    cut_into_tasks(product, plan, most_rows, most_columns)
    return as_value(0)


def executor(path: Path) -> Deferred:
    """All of a path's code that is not needed to choose it."""
    run = subroutine(path.run)

    @function
    def do_task(job: ProductJob, worker: Worker, task: Int) -> None:
        plan = Plan(job.plan)
        run(*find_task(Product(job.product), plan, task, job.job.shared), plan, worker)

    @function
    def conclude(job: ProductJob) -> None:
        add_partial_sums(Product(job.product), Plan(job.plan), job.job.shared)

    def execute(product: Product, plan: Plan) -> Int:
        brief = (plan.cycles < 2 * CYCLES_A_THREAD) & (product.axes <= 1)
        plan.as_one_task(product)
        with when(~brief):
            wanted = plan.cycles // CYCLES_A_THREAD
            plan.threads = maximum(1, minimum(settings.thread_limit(), wanted))
            fail_if(_cut(product, plan, *path.largest_block(product, plan)))
        path.size_blocks(product, plan)
        with when(~plan.in_c | (product.k > GROUP)):
            path.reserve_sums(product, plan)
        plan.threads = minimum(plan.threads, plan.tasks)
        with when(plan.only_plan):
            leave(0)
        with when(brief & (plan.tasks == 1) & fits_on_stack(plan.scratch)):
            leave(run_briefly(lambda worker: run(product, 0, 0, plan.chunk, plan, worker)))

        job = ProductJob.local(product=product.address, plan=plan.address).job
        job.update(do_task=do_task.address, tasks=plan.tasks, scratch=plan.scratch)
        job.update(conclude=NULL, shared_size=0)
        with when(plan.k_blocks > 1):
            job.update(conclude=conclude.address, shared_size=plan.k_blocks * partial_size(product))
        return run_job(job, plan.threads, plan.cycles)

    execute.__name__ = f"execute_{path.name}"
    return Deferred(execute)
