import io

import numpy as np
import pandas as pd
import pytest
import torch

from cfvision.cli import main
from cfvision.data.batches.batch import Batch
from cfvision.data.manifest import Schema
from cfvision.experiments.spec import load_table, trials
from cfvision.methods import ClassWeighted
from cfvision.models.task import Outputs, Task
from cfvision.training.resolve import resolve
from cfvision.training.trained import TrainedModel


def train(people, folder, *words):
    folder.mkdir(exist_ok=True)
    people.to_csv(folder / "people.csv", index=False)
    common = f"train --data csv --root {folder}/people.csv --out {folder}/run --epochs 3 --optimizer.lr 0.02"
    assert main([*common.split(), *words]) == 0
    (folder / "people.csv").unlink()
    saved = pd.read_csv(folder / "run" / "predictions.csv")
    return folder / "run", saved, people.iloc[saved["id"] - 1]


def predict(run, rows, capsys):
    rows.to_csv(path := run.parent / "new.csv", index=False, sep=";")
    capsys.readouterr()
    status = main(["predict", str(run), str(path)])
    printed = capsys.readouterr()
    return None if status else pd.read_csv(io.StringIO(printed.out)), printed.err


@pytest.mark.slow
def test_new_rows_are_encoded_as_the_training_rows_were(people, tmp_path, capsys):
    words = "--target hired --group age>=40 --method projection --data.subsample 150"
    run, saved, rows = train(people, tmp_path, *words.split())
    assert capsys.readouterr().out.startswith("Split: test. Target: hired. Group: age>=40.\n")
    rows = rows.drop(columns="hired").iloc[:, ::-1]
    found, _ = predict(run, rows.rename(columns=str.upper), capsys)
    np.testing.assert_allclose(found["score"], saved["score"], atol=1e-5)
    np.testing.assert_allclose(TrainedModel.load(run).predict(rows[:1])["score"], saved["score"][:1], atol=1e-5)

    found, warnings = predict(run, rows.assign(city="Bern", skill=""), capsys)
    assert found["score"].between(0, 1).all() and "'Bern'" in warnings and "skill is missing" in warnings
    assert "30 of 30 inputs have no group" in predict(run, rows.assign(age=""), capsys)[1]
    found, error = predict(run, rows.drop(columns="skill"), capsys)
    assert found is None and "skill" in error


def test_a_repeated_input_is_read_as_in_training(people, tmp_path, capsys):
    twice = pd.concat([people, people["age"]], axis=1)  # ProPublica's COMPAS file has priors_count twice.
    run, saved, rows = train(twice, tmp_path, "--target", "hired", "--group", "sex")
    np.testing.assert_allclose(predict(run, rows, capsys)[0]["score"], saved["score"], atol=1e-5)


def test_regression_learns_and_answers_in_the_target_s_units(people, tmp_path, capsys):
    run, saved, rows = train(people, tmp_path, "--target", "pay", "--group", "sex")
    assert ((saved["prediction"] - saved["target"]) ** 2).mean() < 0.5 * saved["target"].var()
    np.testing.assert_allclose(predict(run, rows, capsys)[0]["prediction"], saved["prediction"], rtol=1e-5)


def test_class_weights_by_hand():
    loss = ClassWeighted()
    loss.setup(Task(Schema("y", ["0", "1"], ["g"], [["a"], ["b"]]), 1, False, [[4, 1], [2, 1]], 2))
    target, none = torch.tensor([0, 1]), torch.empty(0)
    outputs = Outputs(torch.tensor([[0.5, 0.5], [0.75, 0.25]]).log())
    expected = (8 / 12 * np.log(2) + 8 / 4 * np.log(4)) / 2
    assert loss(outputs, Batch(target, target, target, none, none)).item() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["layer-loans", "layer-employees", "layer-synthetic"])
@pytest.mark.parametrize("scale", ["small", "paper"])
def test_every_row_of_the_tables_resolves(name, scale):
    for trial in {(trial.backbone, trial.method): trial for trial in trials(load_table(name, scale), {})}.values():
        config = resolve(*trial.layers)
        assert config.backbone["name"] == "mlp" and config.rules["layer"]["eps"] <= 0.05
