import json
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from cfvision.methods.solvers.alm import SmoothedLagrangian
from cfvision.training.inputs import run_manifest
from cfvision.training.resolve import resolve
from cfvision.training.run import train
from cfvision.training.step.batch_norm import SharedStatistics
from cfvision.training.trained import TrainedModel, load_weights

pytestmark = pytest.mark.slow

BOUND = 0.2
SOLVERS = {
    "fnnc": {"solver.rate": 0.01, "epochs": 6},
    "alm": {"solver.slack_rate": 0.1},
    "ssl-alm": {"solver.slack_rate": 0.1},
    "switching": {"solver.batch": 1000, "solver.memory": 0, "solver.ratio": 1},
    "ghost": {"solver.batch": 256, "solver.max_batch": 1024, "solver.curvature": 1},
}
TINY = ["--data", "portraits", "--data.samples", 120, "--image-size", 16, "--backbone.widths", "[4]", "--epochs", 1]


@pytest.fixture(scope="module")
def least_squares(tmp_path_factory):
    """Linear regression with bounded gaps in the mean prediction of three groups: settings, inputs and optimum."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("convex") / "rows.csv"
    group = random.choice(3, 14000, p=[0.5, 0.3, 0.2])
    inputs = random.normal(size=(len(group), 3)) + np.array([[0, 0, 0], [1, 0, 0], [0.3, 1, 0]])[group]
    target = inputs @ [0.7, -0.5, 0.4] + 0.2 * random.normal(size=len(group))
    pd.DataFrame(inputs, columns=list("uvw")).assign(target=target, group=group).round(4).to_csv(path, index=False)
    settings = {"data": "csv", "root": str(path), "backbone.widths": [], "bound.parity": BOUND, "epochs": 4}
    settings |= {"batch_size": 128, "optimizer": {"name": "sgd", "lr": 0.05, "weight_decay": 0}}
    manifest = run_manifest(resolve(settings))
    rows = manifest.rows("train")
    inputs, frame = manifest.inputs.array[rows], manifest.frame.iloc[rows]
    fitted = inputs @ cp.Variable(3) + cp.Variable()
    means = cp.hstack([cp.mean(fitted[np.flatnonzero(frame["group"] == number)]) for number in range(3)])
    objective = cp.Minimize(cp.sum_squares(fitted - frame["target"].to_numpy()))
    cp.Problem(objective).solve(cp.CLARABEL)
    free = fitted.value
    cp.Problem(objective, [cp.max(means) - cp.min(means) <= BOUND]).solve(cp.CLARABEL)
    assert np.std(free - fitted.value) > 0.5
    return settings, manifest, fitted.value


@pytest.mark.parametrize("method", SOLVERS)
def test_each_solver_reaches_the_convex_optimum(least_squares, method, tmp_path):
    settings, manifest, optimum = least_squares
    folder = train(resolve(settings, {"method": method}, SOLVERS[method]), tmp_path, manifest)
    fitted = TrainedModel.load(tmp_path).predict(manifest.inputs.take(manifest.rows("train")))["prediction"]
    assert np.sqrt(np.mean((fitted - optimum) ** 2)) < 0.05
    assert folder.achieved()["train"]["parity.surrogate"] == pytest.approx(BOUND, abs=0.03)


def test_two_ssl_alm_steps_by_hand():
    """f = x², and c = x − 1 plus a noise that differs from one batch to the next."""
    x, noises = nn.Parameter(torch.tensor(3.0)), iter([0, 1, -6, -6])
    problem = SimpleNamespace(
        weights=[x],
        stratum_size=1,
        draw=lambda *_, balanced: next(noises),
        forward=lambda batch: x,
        objective=lambda *_: x**2,
        violations=lambda _, noise: (x - 1 + noise)[None],
        gradient=lambda scalar: list(torch.autograd.grad(scalar, x)),
        update=lambda gradients: x.data.sub_(0.1 * gradients[0]),
        record=lambda *_: None,
    )
    solver = SmoothedLagrangian(rate=0.5, penalty=1, slack_rate=0.1, proximity=2, follow=0.5)
    solver.prepare(problem, 1)
    solver.start_epoch(0, problem)

    def state():
        return [
            float(tensor.detach()) for tensor in (x, solver.multipliers, solver.slacks, next(solver.anchors.buffers()))
        ]

    solver.step(problem, None)  # y = 0.5·2, and G = 6 + (1 + 3).
    assert state() == pytest.approx([2, 1, 0, 3])
    solver.step(problem, None)  # y = 1 − 0.5·5, and G = 4 + (−1.5 − 5) + 2·(2 − 3).
    assert state() == pytest.approx([2.45, -1.5, 0.65, 2.5])


def test_a_borrowing_batch_is_normalised_as_the_lender_is():
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.Tanh()) for _ in range(2)))
    inputs, statistics = 3 * torch.randn(8, 2, 3, 3) + 1, SharedStatistics(model)
    with statistics.lending():
        lent = model(inputs)[2:3]
    running = [buffer.clone() for buffer in model.buffers()]
    with statistics.borrowing():
        borrowed = model(inputs[2:3])
    gradients = [torch.autograd.grad(side.sum(), model.parameters(), retain_graph=True) for side in (lent, borrowed)]
    torch.testing.assert_close((lent, gradients[0], running), (borrowed, gradients[1], list(model.buffers())))
    assert all(layer.training for layer in model.modules())


@pytest.mark.parametrize("method", SOLVERS)
def test_odds_and_cd_are_bounded_together(command, method, tmp_path):
    bounds = "--bound.odds", 0.05, "--bound.cd", 0.01
    printed = command("train", *TINY, "--batch-size", 24, "--method", method, *bounds, "--out", tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert "odds.decisions" in printed and "cd.surrogate" in printed
    assert metrics["achieved"]["train"]["cd.bound"] == 0.01
    for split in "val", "test":
        achieved = [metrics["achieved"][split][f"{name}.decisions"] for name in ("odds", "cd")]
        assert achieved == pytest.approx([metrics[split][name]["value"] for name in ("deo", "cd")])
    history = pd.read_csv(tmp_path / "history.csv")
    assert history["train/odds.surrogate"].iloc[-1] == pytest.approx(metrics["achieved"]["train"]["odds.surrogate"])
    assert len(history.filter(like="train/violation/").columns) == 5
    tracked = load_weights(tmp_path / "checkpoints" / "model.pt")["model"]["backbone.layers.1.num_batches_tracked"]
    assert tracked == (6 if method == "fnnc" else 3)  # Drawn batches leave the running statistics alone.


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--bound.parity", 0.02], "no solver"),
        (["--method", "alm", "--bound.party", 0.02], "Nearest: parity"),
        (["--method", "alm", "--bound.parity", -1], "greater than or equal to 0"),
        (["--method", "alm+ghost"], "cannot stack"),
        (["--method", "ghost", "--solver.max_batch", 16], "twice"),
        (["--method", "mfd", "--backbone.frozen", "true"], "does nothing"),
        (["--method", "ckd", "--terms.ckd.match", "features", "--backbone.frozen", "true"], "Match the logits"),
    ],
)
def test_refusals_come_before_training(command, words, message, tmp_path):
    assert message in command.error("train", *TINY, *words, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()
