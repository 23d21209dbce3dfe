"""No command changes a file that it did not write."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from cfvision.cli import main
from cfvision.data.loading import data_preset, load_manifest
from cfvision.errors import UserError
from cfvision.utils.guard import (
    adopt,
    guarded,
    is_ours,
    remove_ours,
    require_replaceable,
    require_vacant,
    write_guarded,
)


@pytest.mark.parametrize("loose", [False, True])
def test_a_file_is_replaced_only_while_it_is_as_it_was_written(tmp_path, loose):
    path = tmp_path / "out" / "table.csv"
    for text in "first", "second":
        write_guarded(path, text, loose=loose)
    assert len(list(path.parent.iterdir())) == (1 if loose else 2)
    assert not is_ours(shutil.copy(path, path.with_name("kept.csv")))
    path.write_text("edited")
    with pytest.raises(UserError, match="--overwrite"):
        write_guarded(path, "third", overwrite=False, loose=loose)
    remove_ours(path)
    assert path.read_text() == "edited"
    write_guarded(path, "third", overwrite=True, loose=loose)
    remove_ours(path)
    assert not path.exists()


def test_the_record_travels_with_its_folder_and_outlasts_a_failed_write(tmp_path):
    write_guarded(tmp_path / "a" / "page.html", "first")
    page = (tmp_path / "a").rename(tmp_path / "b") / "page.html"
    with pytest.raises(KeyboardInterrupt), guarded(page) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert page.read_text() == "first" and is_ours(page)
    page.write_text("edited")
    adopt(page)
    assert not is_ours(page)


def test_inputs_folders_and_links_are_kept(tmp_path):
    (labels := tmp_path / "labels.csv").write_text("mine")
    (link := tmp_path / "link.csv").symlink_to(tmp_path / "absent")
    for path in labels, tmp_path, labels / "below" / "file.csv":
        with pytest.raises(UserError, match="--out"):
            require_replaceable(path, overwrite=True, inputs=[labels])
    with pytest.raises(UserError, match=link.name):
        require_replaceable(link)
    require_vacant(tmp_path, "run.json")
    for names in (), ("run.json", link.name):
        with pytest.raises(UserError, match=link.name):
            require_vacant(tmp_path, *names)


STORED = Path(__file__).parent
DATA = "--data portraits --data.samples 100"
SMALL = "--backbone.widths [4] --image-size 16 --epochs 1"
TABLE = "data: [portraits]\nmethods: [erm]\nseeds: [0]\nsettings: {data.samples: 40, image_size: 16, epochs: 1}\n"
COMMANDS = [
    f"train {DATA} {SMALL} --out out",
    "predict run edits --group female --out out/answers.csv",
    "audit run --out out",
    "audit run/predictions.csv --out out",
    "compare run run/predictions.csv --out out/changed.csv",
    "export run --out out/model.pt2",
    "data portraits --data.samples 40 --sheet out/sheet.png",
    f"fit-editor {DATA} --width 4 --steps 1 --batch-size 2 --out out",
    f"edit {DATA} --editor editor --split test --limit 2 --out out",
    f"edit {DATA} --editor editor --preview 1 --out out",
    f"import-pairs edits {DATA} --out out",
    f"screen pairs {DATA} --encoder encoder",
    f"review attach pairs {DATA}",
    "review votes reviewed --out out/votes.csv",
    "review export reviewed --out out",
    "reproduce table.yaml --out out",
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """What the commands read: a run, an editor, pairs, a review, loose edits, an encoder and a table."""
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(STORED / "training" / "stored" / "format-3", folder / "run")
    shutil.copytree(STORED / "review" / "stored" / "format-2" / "pairs", folder / "reviewed")
    unscreened = shutil.ignore_patterns("screening.*")
    shutil.copytree(STORED / "editing" / "stored" / "0.5.0", folder, ignore=unscreened, dirs_exist_ok=True)
    twins = load_manifest(data_preset("portraits") | {"samples": 100}, None).twins["cf"].edited
    (folder / "edits").mkdir()
    for row in 7, 8, 9:
        twins.image(row).save(folder / "edits" / f"portrait-{row:06}.png")
    Image.new("RGB", (8, 8)).save(folder / "edits" / "unmatched.png")
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=32, patch_size=8)
    Dinov2Model(config).save_pretrained(folder / "encoder")
    BitImageProcessor(size={"shortest_edge": 32}, crop_size=32).save_pretrained(folder / "encoder")
    (folder / "table.yaml").write_text(TABLE)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("line", COMMANDS)
def test_no_command_changes_a_file_that_it_did_not_write(project, tmp_path, monkeypatch, command, line):
    """The command runs once to show what it writes, and then once more for each such name, with a user's file there."""

    def fresh(name):
        monkeypatch.chdir(shutil.copytree(project, tmp_path / name))
        return {path for path in Path().rglob("*") if path.is_file()}

    before = fresh("first")
    command(*line.split())
    written = sorted(path for path in Path().glob("*/[!.]*") if path.is_file() and path not in before)
    assert written
    lost = []
    for number, path in enumerate(written):
        fresh(str(number))
        path.parent.mkdir(exist_ok=True)
        path.write_text("id,mine\nportrait-000019,1\n")
        main(line.split())
        if not path.exists() or path.read_bytes().split() != [b"id,mine", b"portrait-000019,1"]:
            lost.append(path.name)
    assert not lost


@pytest.mark.slow
@pytest.mark.parametrize("line", ["import-pairs edits", "edit --editor editor --split test --limit 3"])
def test_a_status_that_a_user_has_set_outlasts_a_repeat_of_the_command(project, tmp_path, monkeypatch, command, line):
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "copy"))
    words, table = f"{line} {DATA} --out out".split(), Path("out/pairs.csv")
    command(*words)
    pd.read_csv(table, dtype=str).assign(status=["failed", "blocked", "ok"]).to_csv(table, index=False)
    command(*words)
    assert pd.read_csv(table)["status"].tolist() == ["failed", "blocked", "ok"]
