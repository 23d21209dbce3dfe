"""Run a table."""

from pathlib import Path

from cfvision.data.inputs.sources import ImageSource
from cfvision.data.pairs.folder import TABLE
from cfvision.data.sheets import pair_sheet
from cfvision.errors import UserError
from cfvision.experiments.cost import with_forecasts
from cfvision.experiments.launch import launch
from cfvision.experiments.launch.cluster import Cluster
from cfvision.experiments.launch.ledger import WorkItem
from cfvision.experiments.plan import Plan
from cfvision.experiments.report import SHEET
from cfvision.experiments.weights import fetch_weights
from cfvision.utils.files import stable_hash
from cfvision.utils.guard import guarded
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
    tasks = plan.tasks(cluster, edits_only)
    if not tasks:
        raise UserError("The table has no edits to make: its data has all the pairs that it asks for.")
    plan.save(out)
    tasks = with_forecasts(plan, tasks, cluster)
    last = []
    if cluster:
        todo = {task.name: task.folder for task in tasks if not task.done}
        options = (option for run in plan.assignments if run.name in todo for option in run.options)
        edits = [job for job in plan.edits.values() if str(job.folder) in todo.values()]
        fetch_weights((job.config for option in options for job in option), edits)
    if cluster and not edits_only:
        names = [task.name for task in tasks]
        name = f"report-{stable_hash(str(out.absolute()), names)[:12]}"
        last = [WorkItem(name, "report", "the report", str(out.absolute()), names)]
    launch([*tasks, *last], plan.ledger, out, cluster, plan.manifests)
    return tasks


def draw_pairs(plan: Plan, out: Path) -> None:
    """Draw example pairs of the first data set that has any."""
    for job in {trial.data: job for trial, job in plan.cells}.values():
        if not all((folder / TABLE).exists() for folder in job.edits):
            continue
        manifest = plan.manifests.of(job.config)
        if isinstance(manifest.inputs, ImageSource) and "cf" in manifest.twins and len(manifest.twins["cf"].rows):
            with guarded(out / SHEET) as partial:
                pair_sheet(manifest, partial)
            log.info(f"{out / SHEET} shows samples, and is no part of the report. {manifest.terms_of_use}".strip())
            return
