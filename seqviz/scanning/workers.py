"""Scanning stretches here, in local processes, or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from itertools import islice
from multiprocessing import get_context
from typing import Any

from seqviz.core.errors import SeqvizError
from seqviz.scanning.processes import follow_parent
from seqviz.scanning.scanner import Scanner, Setup
from seqviz.scanning.sources import Stretch
from seqviz.scanning.tally import Tally

STRETCHES_PER_WORKER = 16


def scan_stretch(stretch: Stretch, setup: Setup, rank: int) -> Tally:
    scanner = Scanner(setup)
    for _ in scanner.check_stretch(stretch, rank):
        pass
    return scanner.tally


@contextmanager
def pool_of(workers: int | None, cluster: Any) -> Iterator[tuple[Executor, int]]:
    """Local processes or a Dask cluster as an executor, with the number of stretches that it scans at once."""
    with ExitStack() as stack:
        if cluster is None:
            # A forked process would inherit the locks of torch's and Arrow's threads.
            pool = ProcessPoolExecutor(workers, get_context("spawn"), initializer=follow_parent)
            stack.callback(_stop, pool)
            yield pool, workers or 1
        else:
            client = cluster if hasattr(cluster, "get_executor") else stack.enter_context(_client(cluster))
            yield client.get_executor(pure=False), max(sum(client.nthreads().values()), 1)


def _stop(pool: ProcessPoolExecutor) -> None:
    """Stop the workers at once, without waiting for the stretches in hand, which may be long."""
    processes, results = list(pool._processes.values()), pool._result_queue
    pool.shutdown(wait=False, cancel_futures=True)
    for process in processes:
        process.kill()
    # If one was killed while it sent a result, the pool would wait for the rest until the last writer is closed.
    results._writer.close()  # type: ignore[attr-defined]


def _client(cluster: Any) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise SeqvizError('A cluster needs Dask. Install it with `pip install "dask[distributed]"`.') from None
    try:
        return Client(cluster, timeout=10, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise SeqvizError(f"The Dask scheduler cannot be reached ({error}). Check its address.") from None


def scan_in(
    pool: Executor, width: int, stretches: Sequence[Stretch], setup: Setup, rank: int, take: Callable[[Tally], None]
) -> None:
    """Scan stretches in the pool, and pass each tally to `take`. Few run at once, so results never pile up."""
    waiting, running = iter(stretches), set[Future[Tally]]()
    try:
        while True:
            for stretch in islice(waiting, 2 * width - len(running)):
                running.add(pool.submit(scan_stretch, stretch, setup, rank))
            if not running:
                break
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                take(future.result())
    except BrokenExecutor:
        raise SeqvizError(
            'A worker process died. In a script, call `scan` under `if __name__ == "__main__":`; or use fewer workers.'
        ) from None
    finally:
        # A local pool cancels its own as it stops. In Python 3.11, one that finds a future cancelled by someone else
        # when its workers die fails to clean up, and the interpreter then hangs at exit.
        if not isinstance(pool, ProcessPoolExecutor):
            for future in running:
                future.cancel()
