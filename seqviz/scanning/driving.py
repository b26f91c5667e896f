"""One scan, from its source to its result."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqviz.checks.settings import Ignore, Rules, Severities, rule_settings
from seqviz.core.errors import SeqvizError
from seqviz.core.progress import once_every, terminal_progress
from seqviz.core.random_state import random_state_kept
from seqviz.core.validation.fields import Flag, Size, StrictModel
from seqviz.core.validation.messages import validated
from seqviz.formats.dumps.fields import is_one_batch
from seqviz.formats.opening import ContextArgument, PathLike
from seqviz.scanning import frameworks
from seqviz.scanning.census.source import RowReader, search_source, source_reader
from seqviz.scanning.first_step import with_first_step_measured
from seqviz.scanning.run import Run, start_run
from seqviz.scanning.scanner import Scanner, problem_of, setup_of
from seqviz.scanning.sources import BatchSource, SourceFailedError, Stretch, refuse_dataset_options, source_of
from seqviz.scanning.tally import Tally
from seqviz.scanning.trainers import trainer_source
from seqviz.scanning.workers import STRETCHES_PER_WORKER, pool_of, scan_in
from seqviz.tracing.step.entry import is_trainer

SAVE_SECONDS = 30


class _Settings(StrictModel):
    limit: Size | None
    batch_size: Size
    workers: Size | None
    share: Flag
    per_rank: Flag


def scan(
    batches: Any,
    context: ContextArgument = None,
    *,
    tokenizer: Any = None,
    model: Any = None,
    limit: int | None = None,
    output: PathLike | None = None,
    split: str | None = None,
    batch_size: int = 1,
    workers: int | None = None,
    cluster: Any = None,
    share: bool = False,
    progress: bool | Callable[[int, int | None], object] = True,
    source: Any = None,
    per_rank: bool = False,
    ignore: Ignore = (),
    severities: Severities = None,
    rules: Rules = (),
) -> Run:
    """Check every batch of a dataloader, an iterable, a Trainer, a dataset, or the dumps or dataset at a path.

    Ctrl-C ends the scan and returns the result so far, marked as unfinished.

    Args:
        batches: What to scan. A Trainer is read in a copy of this process, up to its `max_steps`, so it then trains as
            if it had not been scanned. Its first step is measured, as by `check`. Any other iterable is read directly,
            and a generator is used up.
        context: Overrides of the model config, as for `check`.
        tokenizer: Supplies the special ids, the words and the chat template, as for `check`.
        model: A model to trace on the first batch that holds several samples.
        limit: Scan only this many batches.
        output: A folder that the result is saved to as the scan goes. It holds training data.
        split: The split of a dataset to read, such as `"train+test"`. By default, `train`.
        batch_size: How many rows of a dataset are checked as one batch.
        workers: How many local processes divide a path or a dataset of known size.
        cluster: A Dask client, or a scheduler's address, to divide the work among in place of local processes.
        share: Under `torchrun`, divide one dataset among the ranks.
        progress: False for silence, or a function that is called with the batches done and their total, if known.
        source: The tokenized dataset that the batches are made from, its path, or a list of its rows. The result then
            says which rows were dropped, truncated or changed.
        per_rank: `batches` is a list with each rank's dataloader. They are read in turn, and judged as one job.
        ignore: Rules whose findings do not count, as for `check`.
        severities: Another severity for some rules, as for `check`.
        rules: Your own rules, as for `check`.

    Returns:
        A `Run`. Print it for the verdict.

    Raises:
        SeqvizError: The source or an option cannot be used, or there are no batches. One unreadable batch does not
            raise: it is counted and named in the result.

    Example:
        >>> import seqviz
        >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
        >>> run = seqviz.scan([batch] * 3, progress=False)
        >>> run.to_dict()["batches"], run.passed()
        (3, True)
    """
    options = {"limit": limit, "batch_size": batch_size, "workers": workers, "share": share, "per_rank": per_rank}
    asked, settings = validated(_Settings, options), rule_settings(ignore, severities, rules)
    rank, ranks = frameworks.process_rank()
    with random_state_kept(), ExitStack() as stack:
        defaults = {} if is_one_batch(batches) else frameworks.loader_config_fields(batches)
        trainer = batches if is_trainer(batches) else None
        if trainer is not None:
            defaults = frameworks.trainer_config_fields(trainer)
            tokenizer = frameworks.trainer_tokenizer(trainer) if tokenizer is None else tokenizer
            model = trainer.model if model is None else model
        setup = replace(setup_of(context, tokenizer, model, defaults, settings), has_source=source is not None)
        with random_state_kept():
            source_rows = None if source is None else source_reader(source)

        own_files = [Path(given) for given in (context, tokenizer) if isinstance(given, str | os.PathLike)]
        if asked.per_rank:
            loaders = enumerate(_loaders_of_ranks(batches, ranks))
            by_rank = {n: source_of(loader, asked.limit, asked.batch_size, split, own_files) for n, loader in loaders}
        elif trainer is not None:
            refuse_dataset_options(split, asked.batch_size)
            by_rank = {rank: stack.enter_context(trainer_source(trainer, asked.limit))}
        else:
            by_rank = {rank: source_of(batches, asked.limit, asked.batch_size, split, own_files)}
        is_parallel = (asked.workers or 1) > 1 or cluster is not None
        if (is_parallel or share) and not all(data.divisible for data in by_rank.values()):
            raise SeqvizError("Only a path or a dataset of known size can be divided. Scan these in one process.")
        if share and ranks > 1:
            by_rank[rank] = _share_of(by_rank[rank], rank, ranks)

        scans_one_path = isinstance(batches, str | os.PathLike) and (share or ranks == 1)
        run = start_run(
            by_rank[rank].name,
            notes=[note for data in by_rank.values() for note in data.notes],
            skipped=[sentence for data in by_rank.values() for sentence in data.skipped],
            source=f"{Path(batches).resolve()} {split or 'train'}" if scans_one_path else None,
            limit=asked.limit * asked.batch_size if asked.limit else None,
        )
        run.tally.world_size = max(ranks, len(by_rank))
        log = run.tally.samples
        log.is_dataset = by_rank[rank].is_dataset and not asked.per_rank
        log.is_cut_short = any(data.is_cut_short for data in by_rank.values())
        log.ranks_per_model = 1 if trainer is None else frameworks.ranks_per_model(trainer)

        scanner, is_due = Scanner(setup, run.tally, model), once_every(SAVE_SECONDS)
        if trainer is not None and model is trainer.model:
            by_rank[rank] = with_first_step_measured(by_rank[rank], trainer, scanner)
        totals = [data.total for data in by_rank.values()]
        done, total = 0, None if None in totals else sum(filter(None, totals))

        def save() -> None:
            if output is not None:
                run.save(output)

        def advance(batches: int) -> None:
            nonlocal done
            done += batches
            report(done, total)
            if is_due():
                save()

        save()
        try:
            with suppress(KeyboardInterrupt, SourceFailedError), _reporting_to(rank == 0 and progress) as report:
                for data_rank, data in by_rank.items():
                    # Each rank's dataloader starts from the same random state, as after one `set_seed`.
                    with random_state_kept():
                        rest = _scan_here(data.stretches, scanner, data_rank, advance, until_traced=is_parallel)
                    if rest:
                        _scan_elsewhere(rest, scanner, data_rank, advance, asked.workers, cluster)
                if not done and ranks == 1:
                    raise SeqvizError(f"{run.name}: there are no batches in it. Give at least one.")
                if source_rows is not None:
                    _search(source_rows, run.tally, rank)
                for data_rank in by_rank:
                    scanner.finish(data_rank)
        except SeqvizError:
            if output is not None and not done:
                run.discard(output)
                output = None
            raise
        finally:
            save()
    return run


def _loaders_of_ranks(batches: Any, ranks: int) -> Sequence[Any]:
    if ranks > 1:
        raise SeqvizError("`per_rank` stands in for a job of several ranks, and this is one. Let each scan its own.")
    is_list = isinstance(batches, list | tuple) and len(batches) > 0
    if not is_list or any(isinstance(loader, Mapping) or is_trainer(loader) for loader in batches):
        raise SeqvizError("With `per_rank`, give a list that holds each rank's dataloader.")
    return batches


def _search(source_rows: RowReader, tally: Tally, rank: int) -> None:
    """Compare the samples with the source. If it cannot be read, the batches' result is kept, as incomplete."""
    try:
        search_source(source_rows, tally.samples, keeps_source=rank == 0)
    except Exception as error:  # the dataset is the user's, and may raise anything
        tally.skip(f"The source was not compared, since it cannot be read: {problem_of(error)}")


def _share_of(source: BatchSource, rank: int, ranks: int) -> BatchSource:
    """The part of a source that one rank scans: every `ranks`-th piece."""
    pieces = _cut(source.stretches, ranks)[rank::ranks]
    return replace(source, stretches=pieces, total=sum(map(_size, pieces)))


def _size(stretch: Stretch) -> int:
    return (stretch.stop or 0) - stretch.start


def _cut(stretches: Sequence[Stretch], workers: int) -> list[Stretch]:
    """Cut the work into several pieces for each worker, so that a slow piece does not leave the others idle."""
    size = sum(map(_size, stretches)) // (workers * STRETCHES_PER_WORKER) + 1
    return [part for stretch in stretches for part in stretch.cut(size)]


def _scan_here(
    stretches: Sequence[Stretch], scanner: Scanner, rank: int, advance: Callable[[int], None], until_traced: bool
) -> list[Stretch]:
    """Scan in this process, and return the stretches that are left.

    The model cannot be sent to workers. So with `until_traced`, this stops once the model has been traced, and the
    workers get the rest.
    """
    for number, stretch in enumerate(stretches):
        if until_traced and not scanner.awaits_trace:
            return list(stretches[number:])
        for step in scanner.check_stretch(stretch, rank):
            advance(1)
            if until_traced and not scanner.awaits_trace:
                return [replace(stretch, start=step - stretch.origin + 1), *stretches[number + 1 :]]
    return []


def _scan_elsewhere(
    stretches: Sequence[Stretch],
    scanner: Scanner,
    rank: int,
    advance: Callable[[int], None],
    workers: int | None,
    cluster: Any,
) -> None:
    """Scan in worker processes or on a cluster, and add their tallies to the scanner's."""

    def take(tally: Tally) -> None:
        scanner.tally.absorb(tally)
        scanner.tally.samples.absorb(tally.samples)
        advance(tally.series.totals()["batches"])

    with pool_of(workers, cluster) as (pool, width):
        scan_in(pool, width, _cut(stretches, width), scanner.setup, rank, take)


@contextmanager
def _reporting_to(wanted: bool | Callable[[int, int | None], object]) -> Iterator[Callable[[int, int | None], object]]:
    """What `scan` calls with the batches done and their total: the user's callback, the terminal, or nothing."""
    if callable(wanted):
        yield wanted
    elif not wanted:
        yield lambda done, total: None
    else:
        with terminal_progress() as progress:

            def report(done: int, total: int | None) -> None:
                if total:
                    progress(done / total, f"Scanned {done:,} of {total:,} batches")
                else:
                    progress(0, f"Scanned {done:,} batches")

            yield report
