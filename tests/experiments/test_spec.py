import pytest

from cfvision.config.presets import preset_names
from cfvision.config.settings import parse_overrides
from cfvision.data.manifest import Schema
from cfvision.errors import UserError
from cfvision.experiments.launch.cluster import load_cluster
from cfvision.experiments.plan import configure
from cfvision.experiments.spec import load_table, narrow, overridden, read_published, row_selection, trials
from cfvision.models.task import Task
from cfvision.training.method import build_classifier
from cfvision.training.resolve import teacher_config

CKD_TABLES = "ckd-main", "ckd-teachers", "ckd-alpha", "ckd-noisy-pairs"


def test_axes_multiply_and_later_layers_win(write_table):
    path = write_table(
        {"epochs": 5},
        data={"plain": {"data": "portraits"}, "long": {"data": "portraits", "epochs": 6}},
        methods={
            "erm": {"for": {"long": "skip"}},
            "cp": {
                "grid": {"terms.cp.weight": [1, 2], "batch_size": [8, 9]},
                "for": {"long": {"grid": {"epochs": [7]}}},
            },
        },
        seeds=[3, 4, 3],
    )
    found = [
        (trial.data, config.method, config.epochs, config.batch_size, config.terms.get("cp", {}).get("weight"))
        for trial, config in configure(load_table(str(path), "small"), {})
        if config.seed == 4
    ]
    grid = [("plain", "cp", 5, size, weight) for weight in (1, 2) for size in (8, 9)]
    assert found == [("plain", "erm", 5, 20, None), *grid, ("long", "cp", 7, 20, 30)]
    assert {config.epochs for _, config in configure(load_table(str(path), "small"), {"epochs": 1})} == {1}


def test_a_scale_adds_settings_and_replaces_the_rest(write_table):
    path = str(write_table(scales={"small": None, "paper": {"methods": ["cp"], "settings": {"epochs": 9}}}))
    small, paper = load_table(path, "small"), load_table(path, "paper", seeds=[7])
    assert (list(small.methods), small.settings["epochs"], small.seeds) == (["erm", "ckd"], 2, [0])
    assert (list(paper.methods), paper.settings["epochs"], paper.settings["batch_size"], paper.seeds) == (
        ["cp"],
        9,
        20,
        [7],
    )


@pytest.mark.parametrize("scale", ["paper", "nonsense"])
def test_a_scale_is_refused_for_a_table_that_has_none(scale):
    with pytest.raises(UserError, match=f"--scale {scale}"):
        load_table("demo", scale)


def test_a_rule_is_the_tables_then_the_datas_then_the_methods(write_table):
    data = {"portraits": {"select": {"metric": "cd_balanced"}}}
    methods = {"erm": None, "cov": {"select": {"metric": "DEO"}}}
    spec = load_table(str(write_table(data=data, methods=methods, select={"metric": "cd", "accuracy": 0.9})), "small")
    rules = [row_selection(spec, trial.data, trial.method) for trial, _ in configure(spec, {})]
    assert [(rule.metric, rule.accuracy) for rule in rules] == [("cd_balanced", 0.9), ("deo", 0.9)]


def test_labels_stay_true_under_the_command_lines_settings(write_table):
    path = write_table(backbones=["resnet18"], methods={"erm": {"grid": {"optimizer.lr": [1, 2], "epochs": [3, 4]}}})
    given = {"backbone": "small-cnn", "optimizer": {"lr": 5}, "machine": {"devices": 1}}
    spec = overridden(load_table(str(path), "small"), given)
    found = [(trial.backbone, trial.point, config.optimizer.lr) for trial, config in configure(spec, given)]
    assert found == [("small-cnn", {"epochs": 3}, 5), ("small-cnn", {"epochs": 4}, 5)]
    assert spec.notes == ["The command line set, for every run: backbone=small-cnn, optimizer.lr=5."]
    overridden(load_table("ckd-main", "paper"), {"epochs": 1})
    for given, message in ({"method": "cp"}, "--only"), ({"data": {"alpha": 0.5}}, "--data.alpha would make the rows"):
        with pytest.raises(UserError, match=message):
            overridden(load_table("ckd-alpha", "small"), given)


@pytest.mark.parametrize("backbones", ["", "backbones: [resnet18]"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_backbone_and_its_settings_both_apply_in_either_order(tmp_path, backbones, order):
    given = parse_overrides(["--backbone=small-cnn", "--backbone.widths=[7]"][::order])
    (tmp_path / "table.yaml").write_text(f"data: [celeba]\nmethods: [erm]\n{backbones}")
    spec = overridden(load_table(str(tmp_path / "table.yaml"), "small"), given)
    [(trial, config)] = configure(spec, given)
    assert (config.backbone["name"], config.backbone["widths"]) == ("small-cnn", [7])
    assert trial.backbone == ("small-cnn" if backbones else "")


def test_a_scale_keeps_the_backbone_that_the_settings_name(tmp_path):
    settings = "settings: {backbone: small-cnn}\nscales: {small: {settings: {backbone.frozen: true}}}"
    (tmp_path / "table.yaml").write_text(f"data: [celeba]\nmethods: [erm]\n{settings}")
    [(_, config)] = configure(load_table(str(tmp_path / "table.yaml"), "small"), {})
    assert (config.backbone["name"], config.backbone["frozen"]) == ("small-cnn", True)


def test_narrowing_keeps_the_baseline_and_the_other_axes():
    spec = narrow(load_table("ckd-teachers", "paper"), ["lfw", "ckd"])
    assert {(trial.data, trial.method) for trial in trials(spec, {})} == {("lfw", "erm"), ("lfw", "ckd")}
    with pytest.raises(UserError, match="Nearest: celeba"):
        narrow(load_table("ckd-teachers", "paper"), ["celba"])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"method": ["erm"]}, "Nearest: methods"),
        ({"methods": []}, "no runs"),
        ({"methods": {"cp": {"grid": {"epochs": 3}}}}, "a list of values"),
        ({"methods": {"cp": {"grid": {"epochs": [3, 3]}}}}, "a value twice"),
        ({"methods": {"cp": {"grid": [3]}}}, "methods.cp.grid must hold"),
        ({"methods": {"cp": {"for": {"portrait": {}}}}}, "Nearest: portraits"),
        ({"methods": {"cp": {"terms.cp.wieght": 1}}}, "row cp on portraits: .*Nearest: terms.cp.weight"),
        (
            {"methods": {"cp": {"grid": {"epochs": list(range(400)), "batch_size": list(range(400))}}}},
            "limit of 100,000",
        ),
        ({"methods": ["cp"], "select": {"accuracy": 0.98}}, "baseline, erm"),
        ({"edits": {"celeba": ["sex"]}}, "Unknown data in edits"),
        ({"select": {"metric": "acuracy"}}, "Nearest: accuracy"),
        ({"methods": {"cp": {"select": {"at_most": {"deoo": 0.1}}}}}, "Nearest: deo"),
        ({"columns": ["rpf"]}, "Unknown metric 'rpf'"),
        ({"baseline": "emr"}, "Unknown baseline"),
        ({"methods": {"cp": {"grid": {"seed": [1, 2]}}}}, "under `seeds`"),
        ({"settings": {"method": "cp"}}, "labelled erm would run the method cp"),
        ({"data": {"portraits": {"backbone": "small-cnn"}}, "backbones": ["resnet18"]}, "labelled resnet18"),
        ({"scales": ["small"]}, "scales must hold"),
        ({"scales": {"paper": {}}}, "Unknown scale 'small'"),
        ({"figures": [{"class_path": "no.Such"}]}, "cannot import"),
        ({"published": "absent.csv"}, "Cannot read absent.csv"),
    ],
)
@pytest.mark.slow
def test_a_faulty_table_is_refused_before_any_data_is_read(write_table, fields, message):
    with pytest.raises(UserError, match=message):
        configure(load_table(str(write_table(**fields)), "small"), {})


@pytest.mark.parametrize("scale", ["small", "paper"])
@pytest.mark.parametrize("name", CKD_TABLES)
@pytest.mark.slow
def test_the_ckd_tables_resolve_and_have_a_row_for_each_published_figure(name, scale):
    spec = load_table(name, scale, seeds=[0])
    rows = {(trial.data, trial.method) for trial, _ in configure(spec, {})}
    published = read_published(spec.published)
    assert {row for row in zip(published["data"], published["method"], strict=True) if row[0] in spec.data} <= rows
    assert scale == "small" or set(published["data"]) == set(spec.data)


@pytest.mark.parametrize("scale", ["small", "paper"])
def test_each_teacher_of_the_ablation_is_the_run_in_its_own_row(scale):
    configs = {(trial.data, trial.method): own for trial, own in configure(load_table("ckd-teachers", scale, [1]), {})}
    for data in {data for data, _ in configs}:
        for student, teacher in ("ckd", "erm"), ("ckd from cp", "cp"), ("ckd from ckd", "ckd"):
            assert teacher_config(configs[data, student]).identity() == configs[data, teacher].identity()


@pytest.mark.parametrize("name", preset_names("cluster"))
def test_shipped_cluster_files_load(name):
    assert load_cluster(name).launcher == name.partition("-")[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("partition: gpu", "Unknown launcher"),
        ("launcher: slurm\nminute: 5", "Nearest: minutes"),
        ("launcher: slurm\noptions: {--time: 12:00:00}", "set minutes, not time"),
        ("launcher: slurm\noptions: {clusters: other}", "another cluster"),
        ("launcher: local\njobs: 0", "Setting jobs"),
    ],
)
def test_a_faulty_cluster_file_is_refused(tmp_path, text, message):
    (tmp_path / "cluster.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_cluster(str(tmp_path / "cluster.yaml"))


@pytest.mark.slow
def test_the_full_scale_starts_resnet18_with_no_zeroed_batch_norm():
    [(_, config)] = configure(narrow(load_table("ckd-main", "full", [0]), ["lfw", "erm"]), {})
    model = build_classifier(config, Task(Schema("", ["0", "1"], [], []), 32, True, [], 2), fetch_weights=False)
    assert model.backbone.network.layer1[0].bn2.weight.eq(1).all()
    assert (config.precision, config.augment.evaluation, config.epochs) == ("float32", "whole", 50)
