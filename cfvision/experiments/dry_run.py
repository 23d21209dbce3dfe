"""Say what a table would run, what that would take, and what would go wrong."""

import math
import shutil
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import torch

from cfvision.errors import some
from cfvision.experiments.cost import CACHE, GPU_FLOPS, GPU_STEP, Cost, Estimator, Range
from cfvision.experiments.launch import local, slurm, tally
from cfvision.experiments.launch.cluster import Cluster, Local, Slurm
from cfvision.experiments.launch.ledger import WorkItem
from cfvision.experiments.plan import Plan
from cfvision.experiments.rates import Speeds
from cfvision.experiments.spec import TableSpec, Trial, trials
from cfvision.experiments.weights import uncached_weights
from cfvision.training.config import RunConfig
from cfvision.training.resolve import resolve
from cfvision.utils.files import cache_folder
from cfvision.utils.terminal import print_table

WIDTH, MOST_LINES = 110, 3
PROCESS_BYTES = 1.5e9  # Python and torch.
NOUNS = {"run": "run", "fit": "editor", "edit": "shard", "screen": "screening"}


def dry_run(
    plan: Plan, paper: TableSpec | None, cluster: Cluster | None, rates: Path | None, listed: bool, edits_only: bool
) -> None:
    """Print the protocol, the cost of what is not done, and what is missing. Only the rates of its trials are written.

    Args:
        plan: The table.
        paper: The same table at its scale `paper`, if it has one.
        cluster: Where it would run.
        rates: A file of rates to use in place of this machine's.
        listed: Print each task with its state in place of the cost, and every remark in full.
        edits_only: Leave out the runs.
    """
    tasks = plan.tasks(cluster, edits_only)
    states = plan.ledger.states(tasks)
    if listed:
        supposed = plan.supposed(cluster)
        named = [task for task in tasks if task.name not in supposed]
        width = max((len(task.name) for task in named), default=0)
        for task in named:
            print(f"{states[task.name].word:8} {task.name:{width}}  {task.label}")
        if len(named) < len(tasks):
            print(f"{len(tasks) - len(named):,} more cannot be listed without their data.")
        print()
    _say([plan.spec.description, f"{_counts(plan, tasks)}: {tally(states) or 'nothing to do'}."], listed)
    if repeats := sum(run.search is not None for run in plan.assignments if not edits_only):
        print(f"Grids are searched on seed {plan.spec.seeds[0]}; {repeats:,} of the runs repeat a chosen point.")
    if plan.cells and not edits_only:
        _print_protocol(plan)
        _say(_term_weights(plan), listed)
        _say([*_departures(plan, paper), *plan.spec.notes], listed, "Departures from the paper, and other notes")
    if not listed and plan.jobs:
        estimator = Estimator(plan, Speeds(plan.accelerator, rates), cluster)
        if costs := estimator.costs(tasks):
            todo = [task for task in tasks if not task.done]
            _print_costs(costs, estimator.speeds.device)
            _say(_basis(estimator, costs), listed)
            _say(_requests(todo, cluster), True, "Jobs")
            warnings = [*_disk_warnings(plan, costs), *_memory_warnings(todo, costs, cluster, estimator)]
            if isinstance(cluster, Slurm):
                warnings += _time_warnings(todo, costs, cluster, estimator.speeds.device)
            _say(warnings, True, "Warnings")
    _say(_about_data(plan), True, "Data and weights")


def _counts(plan: Plan, tasks: Sequence[WorkItem]) -> str:
    counts: Counter[str] = Counter(task.kind for task in tasks)
    edits = f"of {known:,} edits" if (known := sum(job.count for job in plan.edits.values())) else "of edits"
    parts = []
    for kind, noun in NOUNS.items():
        if count := counts[kind]:
            text = f"{count:,} {noun}s" if count > 1 else f"1 {noun}"
            parts.append(f"{text} {edits}" if kind == "edit" else text)
    return ", ".join(parts) or "No work"


def _protocol(trial: Trial, config: RunConfig) -> dict[str, object]:
    backbone = config.backbone
    return {
        "data": config.data["name"],
        "network": trial.backbone or backbone["name"],
        "weights": ("pretrained" if backbone.get("pretrained") else "new") + ", frozen" * bool(backbone.get("frozen")),
        "size": config.image_size,
        "epochs": config.epochs,
        "batch": config.batch_size,
        "precision": config.precision,
    }


def _print_protocol(plan: Plan) -> None:
    """One line for each data set and network, with every value that a setting takes in its runs."""
    rows: dict[tuple[object, ...], list[dict[str, object]]] = {}
    for trial, job in plan.cells:
        run = _protocol(trial, job.config) | {
            "training samples": f"{job.sizes.samples['train']:,}" if job.sizes else "?"
        }
        if job.sizes and job.sizes.columns:
            run["size"] = f"{job.sizes.columns} columns"
        rows.setdefault((run["data"], run["network"]), []).append(run)
    lines = [["/".join(dict.fromkeys(str(run[key]) for run in runs)) for key in runs[0]] for runs in rows.values()]
    print()
    print_table(list(run), lines, labels=3)


def _term_weights(plan: Plan) -> Iterator[str]:
    """The weight of each method's terms, or its range in a grid."""
    weights: dict[str, dict[str, dict[str, set[float]]]] = {}
    for trial, job in plan.cells:
        for name, term in job.config.terms.items():
            if isinstance(term.get("weight"), int | float):
                of_method = weights.setdefault(job.config.data["name"], {}).setdefault(trial.method, {})
                of_method.setdefault(name, set()).add(term["weight"])
    for data, methods in weights.items():
        texts = []
        for method, terms in methods.items():
            spans = (f"{name} {_span((min(values), max(values)), '{:g}'.format)}" for name, values in terms.items())
            texts.append(f"{method} ({', '.join(spans)})")
        yield f"Weights of terms on {data}: {', '.join(texts)}."


def _departures(plan: Plan, paper: TableSpec | None) -> Iterator[str]:
    """How the runs differ from those at the scale `paper`, judged by the first run of each data set and network."""
    if paper is None:
        return
    firsts: dict[tuple[str, str], Trial] = {}
    for trial in trials(paper, {}):
        firsts.setdefault((trial.data, trial.backbone), trial)
    theirs = [_protocol(trial, resolve(*trial.layers)) for trial in firsts.values()]
    seen = set()
    for trial, job in plan.cells:
        ours = _protocol(trial, job.config)
        alike = [run for run in theirs if run["data"] == ours["data"]]
        if not alike or (row := (ours["data"], ours["network"])) in seen:
            continue
        seen.add(row)
        usual = next((run for run in alike if run["network"] == ours["network"]), alike[0])
        changes = [
            f"{key} {ours[key]} (there {value})" for key, value in usual.items() if value not in (ours[key], "auto")
        ]
        changes += ["a subsample of the data"] if job.config.data.get("subsample") else []
        if changes:
            yield f"Beside --scale paper, {ours['data']} has: {', '.join(changes)}."
    fewer = [f"no {name}" for name in paper.data if name not in plan.spec.data][:3]
    for axis in "methods", "seeds":
        if (count := len(getattr(plan.spec, axis))) < (whole := len(getattr(paper, axis))):
            fewer.append(f"{count} of its {whole} {axis}")
    if fewer:
        yield f"Beside --scale paper, the table has: {', '.join(fewer)}."


def _print_costs(costs: Sequence[Cost], device: str) -> None:
    rows: dict[tuple[str, str], list[Cost]] = {}
    for cost in costs:
        rows.setdefault((cost.data, cost.stage), []).append(cost)
    order = list(dict.fromkeys(cost.data for cost in costs))
    lines = []
    for labels, parts in [*sorted(rows.items(), key=lambda row: order.index(row[0][0])), (("all", ""), costs)]:
        images = _total([cost.images for cost in parts], "{:,.0f}".format)
        flops = _total([cost.flops for cost in parts], lambda flops: _in_units(flops, PFLOPs=1e15, TFLOPs=1e12))
        time = _total([cost.seconds(device) for cost in parts], _time)
        lines.append([*labels, images, flops, time, _total([cost.disk for cost in parts], _bytes)])
    print()
    print_table(["data", "stage", "images", "operations", "estimated time", "disk"], lines, labels=2)


def _basis(estimator: Estimator, costs: Sequence[Cost]) -> Iterator[str]:
    """Where the figures come from, and what they leave out."""
    speeds, on_gpu = estimator.speeds, estimator.speeds.device.startswith("cuda")
    rates = f"{GPU_FLOPS[1] / 1e12:g} to {GPU_FLOPS[0] / 1e12:g}"
    steps = f"{1000 * GPU_STEP[0]:g} to {1000 * GPU_STEP[1]:g}"
    assumption = f"It assumes {rates} TFLOP/s, and at least {steps} ms for a step."
    yield "The times are those of one device that does everything in turn."
    if any(cost.timed for cost in costs):
        yield f"Measured rates are those of {speeds.device}, in {speeds.path}."
    if not on_gpu:
        hours = _total([cost.assumed for cost in costs], _time)
        yield f"On one GPU: {hours}. That is an estimate, and not a measurement. {assumption}"
    elif any(cost.timed is None and cost.flops for cost in costs):
        advice = "For measured rates, repeat this dry run on a GPU, and pass the rates.json that it saves as --rates."
        yield f"A range of GPU hours is an estimate, and not a measurement. {assumption} {advice}"
    yield from speeds.remarks.values()
    if any(job.config.early_stop for job in estimator.plan.jobs.values()):
        yield "Runs that may stop early count with all their epochs, so their time is an upper bound."
    if estimator.uncounted:
        yield f"Any further passes that {some(sorted(estimator.uncounted))} may make are not counted."
    lacking = (cost for cost in costs if cost.unknown or cost.seconds(speeds.device) is None)
    for stage, data, reason in dict.fromkeys((cost.stage, cost.data, cost.unknown) for cost in lacking):
        yield f"The totals leave out {stage} on {data} where it shows ?: {reason or 'it has no rate on this device'}."


def _requests(tasks: Sequence[WorkItem], cluster: Cluster | None) -> Iterator[str]:
    """What each kind of job asks for."""
    if isinstance(cluster, Local):
        slots, threads = local.find_slots(cluster)
        yield f"Up to {len(slots)} at once on {local.describe_slots(slots)}, with {threads} threads for each device."
    if isinstance(cluster, Slurm):
        requests: Counter[tuple[str, str]] = Counter()
        for jobs in slurm.arrays([*tasks, WorkItem("report", "report", "", "")], cluster):
            first, most = jobs[0][0], max(map(len, jobs))
            what = f"up to {most} runs, {cluster.jobs_per_gpu} at once" if most > 1 else NOUNS.get(first.kind, "report")
            requests[what, slurm.request(first, cluster)] += len(jobs)
        for (what, request), count in requests.items():
            yield f"{count:,} × {what}: {request}"


def _time_warnings(tasks: Sequence[WorkItem], costs: Sequence[Cost], cluster: Slurm, device: str) -> Iterator[str]:
    """Judged by the slow end of a range. Runs that share a GPU are taken to gain nothing by it."""
    devices, limit = {task.name: task.nodes * task.devices for task in tasks}, 60 * cluster.minutes
    seconds: Counter[str] = Counter()
    epoch = 0.0
    for cost in costs:
        slowest = (cost.seconds(device) or (0, 0))[1] / devices[cost.task]
        seconds[cost.task] += math.ceil(slowest)
        epoch = max(epoch, slowest / cost.epochs if cost.epochs else 0)
    jobs = [sum(seconds[task.name] for task in job) for array in slurm.arrays(tasks, cluster) for job in array]
    if not (late := [job for job in jobs if job > limit]):
        return
    found = f"{len(late):,} jobs may outlast the time limit of {_time(limit)}, and take up to {_time(max(late))}."
    if epoch > limit:
        yield f"{found} An epoch may take {_time(epoch)}, and a run resumes only from a whole one. Raise `minutes`."
    elif max(late) > limit * (cluster.requeues + 1):
        yield f"{found} That is more than {cluster.requeues} requeues allow. Raise `minutes` or `requeues`."
    else:
        yield f"{found} Such a job is requeued, and resumes."


def _memory_warnings(
    tasks: Sequence[WorkItem], costs: Sequence[Cost], cluster: Cluster | None, estimator: Estimator
) -> Iterator[str]:
    """Beside a job's request or else this machine's memory, and beside the GPU's if it is here."""
    if not (runs := [task for task in tasks if task.kind == "run"]):
        return
    speeds, room, step = estimator.speeds, estimator.memory, max(cost.memory for cost in costs)
    on_gpu, sharing = speeds.device.startswith("cuda"), cluster.jobs_per_gpu if cluster else 1
    at_once, whose = runs[0].devices, "this machine has"
    if isinstance(cluster, Slurm):
        at_once, whose = at_once * sharing, "a job asks for"
    elif cluster:
        at_once = min(len(runs), len(local.find_slots(cluster)[0]))
    needed, reader = at_once * (PROCESS_BYTES + (0 if on_gpu else step)), max(costs, key=lambda cost: cost.reads)
    if needed > room:
        yield f"Training takes about {_bytes(needed)} of memory, and {whose} {_bytes(room)}."
    elif needed + reader.reads > room:
        yield (
            f"A run on {reader.data} reads {_bytes(reader.reads)} of images at random, and {whose} "
            f"{_bytes(room)} of memory. The disk may then set its pace."
        )
    if on_gpu and speeds.here and sharing * step > (total := torch.cuda.get_device_properties(0).total_memory):
        yield f"Training takes about {_bytes(sharing * step)} on a GPU, which has {_bytes(total)}."


def _disk_warnings(plan: Plan, costs: Sequence[Cost]) -> Iterator[str]:
    folders = {False: next(path for path in (plan.runs, *plan.runs.parents) if path.exists()), True: cache_folder()}
    for is_cache, folder in folders.items():
        needed = sum(cost.disk or 0 for cost in costs if (cost.stage == CACHE) == is_cache)
        if needed > (free := shutil.disk_usage(folder).free):
            result = "Images that do not fit are decoded for each batch." if is_cache else "Choose another --out."
            what = "The image cache takes" if is_cache else "The runs and pairs take"
            yield f"{what} about {_bytes(needed)}, and {folder} has {_bytes(free)} free. {result}"


def _about_data(plan: Plan) -> Iterator[str]:
    jobs = {job.config.data["name"]: job for job in plan.jobs.values() if job.sizes}
    for name, job in jobs.items():
        if job.sizes and job.sizes.notes:
            yield f"{name}: {'; '.join(job.sizes.notes)}."
    if absent := [name for name, job in jobs.items() if not job.data]:
        yield f"Counted at the published size, since it cannot be read: {', '.join(absent)}."
    if plan.downloads:
        yield f"Without --dry-run, the command first downloads {some(sorted(plan.downloads))}."
    if names := uncached_weights((job.config for job in plan.jobs.values()), list(plan.edits.values())):
        yield f"To download: {', '.join(names)}. `cfvision fetch` does that in advance."
    yield from (f"Missing for {line}" for line in plan.missing)


def _total(amounts: Sequence[float | Range | None], text: Callable[[float], str]) -> str:
    """A sum of amounts or of ranges, which shows that some are unknown."""
    known = [amount if isinstance(amount, tuple) else (amount, amount) for amount in amounts if amount is not None]
    if not known:
        return "?"
    low, high = map(sum, zip(*known, strict=True))
    return (_span((low, high), text) if high else "-") + (" + ?" if len(known) < len(amounts) else "")


def _span(ends: Range, text: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(text, ends)))


def _time(seconds: float) -> str:
    """Hours, as clusters charge them, or a smaller unit for less than one."""
    return _in_units(seconds, h=3600, min=60, s=1)


def _bytes(size: float) -> str:
    return _in_units(size, GB=1e9, MB=1e6)


def _in_units(amount: float, **units: float) -> str:
    for unit, length in units.items():
        if amount >= length:
            return f"{amount / length:,.{1 if amount < 10 * length else 0}f} {unit}"
    return f"<1 {unit}"


def _say(texts: Iterable[str], whole: bool, heading: str = "") -> None:
    """Print remarks, each cut to a few lines unless they are wanted whole."""
    if not (texts := list(filter(None, texts))):
        return
    wrapper = textwrap.TextWrapper(WIDTH, "- " if heading else "", "  ", placeholder=" [see --list]")
    wrapper.max_lines, wrapper.break_long_words, wrapper.break_on_hyphens = None if whole else MOST_LINES, False, False
    if heading:
        print(f"\n{heading}:")
    print(*map(wrapper.fill, texts), sep="\n")
