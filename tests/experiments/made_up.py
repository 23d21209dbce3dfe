"""Tables whose runs' predictions are written by hand."""

import json

import numpy as np
import pandas as pd

FIGURES = [
    {"class_path": "cfvision.experiments.figures.Tradeoff"},
    {"class_path": "cfvision.experiments.figures.groups.GroupRates"},
]
PAIRS = {
    "editor": "painter",
    "screening": {
        "changed": {"value": 0.91, "low": 0.88, "high": 0.93},
        "target_kept": {"value": 0.84, "low": 0.8, "high": 0.87},
    },
    "lost": {"Male=0 × Smiling=1": [7, 50], "Male=1 × Smiling=1": [0, 50]},
    "caveats": ["The editor blurs faces."],
}


def predictions(errors=5, flips=4, size=50, groups=("0", "1")):
    """Cells of `size`, with 2 errors each and `errors` among the first group's positives. The last rows flip."""
    frame = pd.DataFrame({"group": np.repeat(groups, 2 * size), "target": np.tile(np.repeat([1, 0], size), len(groups))})
    wrong = (frame.index % size < 2) | (frame.index < errors)
    frame["prediction"] = frame["target"] ^ wrong
    return frame.assign(cf_prediction=frame["prediction"] ^ (frame.index >= len(frame) - flips))


def write_run(folder, test, val=None, achieved=None, **info):
    folder.mkdir(parents=True)
    test.to_csv(folder / "predictions.csv", index=False)
    (test if val is None else val).to_csv(folder / "val_predictions.csv", index=False)
    values = [[name] for name in test["group"].unique()]
    schema = {"target": "Smiling", "classes": ["0", "1"], "group_columns": ["Male"], "group_values": values}
    info = {"task": {"schema": schema}, "notes": ["written by hand"], "pair_notes": []} | info
    (folder / "run.json").write_text(json.dumps({"format": 1, **info}))
    (folder / "metrics.json").write_text(json.dumps({"format": 1, "achieved": achieved or {"val": {}, "test": {}}}))
    (folder / "done").touch()


def write_plan(out, rows, **table):
    """`rows` gives each method, or method and grid weight, a list by seed of `write_run`'s arguments or None."""
    cells = []
    for number, (key, seeds) in enumerate(rows.items()):
        method, point = (key[0], {"w": key[1]}) if isinstance(key, tuple) else (key, {})
        for seed, run in enumerate(seeds):
            labels = {"data": "toy", "backbone": "cnn", "method": method, "point": point}
            cells.append(labels | {"seed": seed, "run": f"{number}-{seed}"})
            if run:
                write_run(out / "runs" / cells[-1]["run"], **run)
    methods, seeds = (list(dict.fromkeys(cell[key] for cell in cells)) for key in ("method", "seed"))
    table = {"data": {"toy": {"data.alpha": 0.5}}, "methods": methods, "seeds": seeds, "figures": []} | table
    (out / "runs").mkdir(parents=True, exist_ok=True)
    (out / "plan.json").write_text(json.dumps({"format": 1, "table": table, "runs": "runs", "cells": cells}))
    return out
