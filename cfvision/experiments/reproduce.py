"""Run a table, or say what running it would take."""

from pathlib import Path

from cfvision.data.pairs.folder import TABLE
from cfvision.data.pairs.sheet import pair_sheet
from cfvision.data.sources import ImageSource
from cfvision.errors import UserError
from cfvision.experiments.launch import launch, tally
from cfvision.experiments.launch.cluster import Cluster
from cfvision.experiments.launch.task import WorkItem
from cfvision.experiments.plan import Plan
from cfvision.experiments.report import SHEET
from cfvision.experiments.weights import fetch_weights, uncached_weights
from cfvision.utils.files import stable_hash
from cfvision.utils.terminal import log


def start_plan(plan: Plan, out: Path, cluster: Cluster | None, edits_only: bool = False) -> list[WorkItem]:
    """Launch what is neither done nor under way. One failure does not stop the rest.

    On a cluster, weights are fetched first, for nodes without a network, and a last job writes the report.
    """
    if plan.missing:
        lines = list(plan.missing)
        if len(plan.spec.data) > 1:
            lines.append("To run the rest, name its data, backbones or methods with --only.")
        raise UserError("\n".join(lines))
    tasks = [task for task in plan.tasks(cluster) if task.kind != "run" or not edits_only]
    if not tasks:
        raise UserError("The table has no edits to make: its data has all the pairs that it asks for.")
    plan.save(out)
    last = []
    if cluster:
        todo = {task.folder for task in tasks if not task.done}
        configs = (job.config for job in plan.jobs.values() if str(plan.runs / job.name) in todo)
        fetch_weights(configs, [job for job in plan.edits.values() if str(job.folder) in todo])
    if cluster and not edits_only:
        names = [task.name for task in tasks]
        name = f"report-{stable_hash(str(out.absolute()), names)[:12]}"
        last = [WorkItem(name, "report", "the report", str(out.absolute()), names)]
    launch([*tasks, *last], plan.ledger, out, cluster, plan.manifests)
    return tasks


def dry_run(plan: Plan, cluster: Cluster | None) -> None:
    """Print each task with its state, and what is missing. Nothing is written."""
    tasks = plan.tasks(cluster)
    states = plan.ledger.states(tasks)
    width = max((len(task.name) for task in tasks), default=0)
    for task in tasks:
        print(f"{states[task.name].word:8} {task.name:{width}}  {task.label}")
    shards = sum(task.kind == "edit" for task in tasks)
    edits = f" and {shards:,} shards of {sum(job.count for job in plan.edits.values()):,} edits" if shards else ""
    print(f"\n{len(plan.jobs):,} runs{edits}: {tally(states) or 'nothing to list'}.")
    if plan.unplanned:
        print(f"{len(plan.unplanned):,} more runs cannot be listed without their data.")
    for name in uncached_weights((job.config for job in plan.jobs.values()), list(plan.edits.values())):
        print(f"To download: {name}. `cfvision fetch` does that in advance.")
    for line in plan.missing:
        print(f"Missing for {line}")


def draw_pairs(plan: Plan, out: Path) -> None:
    """Draw example pairs of the first data set that has any."""
    for job in {trial.data: job for trial, job in plan.cells}.values():
        if not all((folder / TABLE).exists() for folder in job.edits):
            continue
        manifest = plan.manifests.of(job.config)
        if isinstance(manifest.inputs, ImageSource) and "cf" in manifest.twins and len(manifest.twins["cf"].rows):
            pair_sheet(manifest, out / SHEET)
            log.info(f"{out / SHEET} shows samples of the data, and is no part of the report. {manifest.terms}".strip())
            return
