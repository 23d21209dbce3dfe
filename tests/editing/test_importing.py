"""Pairs from other tools, and pairs that do not fit their data."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

from cfvision.data.loading import data_preset, load_manifest
from cfvision.data.pairs.attach import attach_pairs
from cfvision.data.pairs.geometry import Lineup
from cfvision.editing.compute import Compute
from cfvision.editing.importing import NO_SAMPLE, match_samples, matched_pair
from cfvision.editing.job import edit_pairs
from cfvision.editing.recipe import load_recipe
from cfvision.errors import UserError
from cfvision.training.inputs import pair_notes

TOOLS = {
    "stretch": lambda image: image.resize((96, 96), Image.Resampling.BICUBIC),
    "crop": lambda image: ImageOps.fit(image, (96, 96), Image.Resampling.BICUBIC),
    "zoom": lambda image: image.resize((96, 96), box=(7, 16, 63, 72)),
    "zoom in": lambda image: image.resize((96, 96), box=(7, 17, 63, 73)),
    "nudge": lambda image: image.resize((96, 96), box=(0, 11, 70, 81)),
    "wide": lambda image: ImageOps.fit(image, (96, 64)),
    "copy": lambda image: image,
    "shrink": lambda image: image.resize((14, 18)),
}
TINY = "--backbone", "small-cnn", "--image-size", 32, "--epochs", 1, "--batch-size", 4


def write_images(root, seed):
    random = np.random.default_rng(seed)
    for number in range(16):
        blobs = Image.fromarray(random.integers(0, 256, (9, 7, 3), dtype=np.uint8))
        blobs.resize((70, 90), Image.Resampling.BICUBIC).save(root / f"{number:02}.png")


@pytest.fixture
def root(tmp_path):
    (root := tmp_path / "data").mkdir()
    write_images(root, 0)
    table = {"image": [f"{number:02}.png" for number in range(16)], "split": ["train"] * 8 + ["val"] * 4 + ["test"] * 4}
    labels = {"sex": ["f", "m"] * 8, "smiling": ["no", "no", "yes", "yes"] * 4, "age": (["old"] * 3 + ["young"]) * 4}
    pd.DataFrame(table | labels).to_csv(root / "labels.csv", index=False)
    return root


def data(root, group="sex"):
    return "--data", "custom", "--root", root, "--target", "smiling", "--group", group


def load(root, **settings):
    return load_manifest(data_preset("custom") | {"target": "smiling", "group": "sex"} | settings, root)


def run_tool(root, tool, name="{}.png", **encoding):
    """Edits that change nothing but what the tool does to every image."""
    (out := root.parent / "edits").mkdir(exist_ok=True)
    for path in root.glob("*.png"):
        TOOLS[tool](Image.open(path)).save(out / name.format(path.stem), **encoding)
    return out


def change_csv(root, **columns):
    pd.read_csv(root / "labels.csv").assign(**columns).to_csv(root / "labels.csv", index=False)


def difference(folder):
    table = pd.read_csv(folder / "pairs.csv")
    before, after = (np.stack([Image.open(folder / name) for name in table[side]]) for side in ("factual", "edited"))
    return np.abs(before.astype(int) - after).mean()


@pytest.mark.parametrize("tool", ["stretch", "crop"])
@pytest.mark.slow
def test_both_sides_get_one_geometry_and_encoding(tool, root, tmp_path, command):
    edits = run_tool(root, tool, "{}_out.JPG", quality=30)
    (edits / "03_out.JPG").rename(edits / "other.jpg")
    printed = command.json("import-pairs", edits, *data(root), "--strip", "_out", "--out", tmp_path / "pairs")
    assert (printed["planned"], printed["samples_without_edit"], printed["unmatched"]) == (
        15,
        1,
        [str(edits / "other.jpg")],
    )
    compression = np.abs(np.asarray(TOOLS[tool](Image.open(root / "00.png")), int) - Image.open(edits / "00_out.JPG"))
    assert difference(tmp_path / "pairs") < compression.mean() / 2
    manifest = attach_pairs(load(root), [tmp_path / "pairs"])
    twins = manifest.twins["cf"]
    assert (twins.group == 1 - manifest.frame["group"][twins.rows]).all()
    assert np.abs(twins.edited.pixels(0, 32).astype(int) - manifest.inputs.pixels(0, 32)).mean() < 8


def test_another_framing_stops_until_its_originals_are_given(root, tmp_path, command):
    words = "import-pairs", (edits := run_tool(root, "zoom")), *data(root), "--out", tmp_path / "pairs"
    assert "--originals" in command.error(*words)
    assert "--originals" in command.error(*words, "--geometry", "crop")
    assert not (tmp_path / "pairs").exists()
    command(*words, "--originals", shutil.copytree(edits, tmp_path / "given"))
    assert difference(tmp_path / "pairs") == 0
    assert len(attach_pairs(load(root), [tmp_path / "pairs"]).twins["cf"].rows) == 16


def test_names_and_values_with_two_readings_are_refused(root, tmp_path, command):
    edits, out = run_tool(root, "crop"), ("--out", tmp_path / "pairs")
    change_csv(root, race=list("abc") * 5 + ["a"])
    assert "Say with --value" in command.error("import-pairs", edits, *data(root, "race"), *out)
    assert "that their original has" in command.error("import-pairs", edits, *data(root, "race"), *out, "--value", "A")
    shutil.copy(edits / "00.png", edits / "00.jpg")
    assert "Several files stand for one sample" in command.error("import-pairs", edits, *data(root), *out)
    (edits / "00.jpg").unlink()
    for folder in "ab":
        (root / folder).mkdir()
    (root / "00.png").rename(root / "a/00.png"), (root / "01.png").rename(root / "b/00.png")
    change_csv(root, image=lambda table: ["a/00.png", "b/00.png", *table["image"][2:]])
    assert "could be any of the samples a/00.png, b/00.png" in command.error("import-pairs", edits, *data(root), *out)


@pytest.mark.parametrize(("tool", "fault"), [("stretch", "stretched"), ("shrink", "less detail")])
@pytest.mark.slow
def test_a_csvs_mismatched_twins_stop_a_run_and_can_be_imported(tool, fault, root, tmp_path, command):
    run_tool(root, tool)
    change_csv(root, edited=lambda table: "..\\edits\\" + table["image"], edited_group=["m", "f"] * 8)
    words = "train", *data(root), *TINY, "--out", tmp_path / "run"
    assert fault in command.error(*words)
    command("import-pairs", root / "labels.csv", *data(root), "--out", tmp_path / "pairs")
    command(*words, "--pairs", tmp_path / "pairs")
    assert command.json("audit", tmp_path / "run")["cd"]["value"] == 0


def test_a_csvs_twins_must_say_what_they_change(root):
    run_tool(root, "crop")
    change_csv(root, edited=lambda table: "../edits/" + table["image"])
    with pytest.raises(UserError, match=r"they fit sex, age, .* --data\.edited_attribute"):
        load(root, group="age")
    assert "cf" in load(root, edited_attribute="sex").twins
    assert "cf" not in load(root, group="age", edited_attribute="sex").twins
    change_csv(root, edited_group=["m", "f"] * 8)
    with pytest.raises(UserError, match="they fit sex, and the group is age"):
        load(root, group="age")
    for value in "x", "f":
        change_csv(root, edited_group=[value, "f"] * 8)
        with pytest.raises(UserError, match=f"twin of 00.png is said to have the sex '{value}'"):
            load(root)
    change_csv(root, edited=lambda table: "./" + table["image"])
    with pytest.raises(UserError, match="line 2: `edited` is the image itself"):
        load(root)


def test_a_csvs_zoomed_twins_stop_a_run(root, tmp_path, command):
    run_tool(root, "zoom in")
    change_csv(root, edited=lambda table: "../edits/" + table["image"], edited_group=["m", "f"] * 8)
    assert "zoomed or shifted" in command.error("train", *data(root), *TINY, "--out", tmp_path / "run")


def test_stray_edits_are_lost_and_not_scored(root, tmp_path, command):
    edits = run_tool(root, "crop")
    shutil.copy(edits / "00.png", edits / "13.png")
    Image.new("RGB", (96, 96)).save(edits / "14.png")
    TOOLS["zoom in"](Image.open(root / "15.png")).save(edits / "15.png")
    command("import-pairs", edits, *data(root), "--out", tmp_path / "pairs")
    assert pd.read_csv(tmp_path / "pairs/pairs.csv")["status"].tolist() == ["ok"] * 13 + ["failed"] * 3


def test_pictures_of_other_people_are_told_from_edits():
    portraits = load_manifest(data_preset("portraits") | {"samples": 200}, None)
    images = [portraits.inputs.image(row) for row in range(200)]
    lineup = Lineup(images[:128])
    for row, image in enumerate(images[100:150], 100):
        edits = [portraits.twins[role].edited.image(row) for role in ("cf", "g")]
        darker = image.point(lambda level: level // 2)
        tinted = Image.fromarray(np.asarray(darker) + np.array([0, 0, 120], np.uint8))
        assert not any(lineup.rejects(image, edit) for edit in (*edits, darker, tinted))
    assert sum(map(lineup.rejects, images[100:150], images[150:])) >= 48


@pytest.mark.parametrize(
    ("tool", "name", "caveat"),
    [("nudge", "{}.png", "slightly shifted"), ("crop", "{}.webp", "lossy WebP"), ("copy", "{}.png", "equal their")],
)
@pytest.mark.slow
def test_what_cannot_be_mended_stays_with_the_figure(tool, name, caveat, root, tmp_path, command):
    role = "--role", "g", "--attribute", "age"
    command("import-pairs", run_tool(root, tool, name), *data(root), *role, "--out", tmp_path / "pairs")
    assert caveat in pair_notes(attach_pairs(load(root), [tmp_path / "pairs"]), 32)[-1]


def test_pairs_that_are_smaller_than_the_models_input_say_so(root, tmp_path, command):
    command("import-pairs", run_tool(root, "copy", "{}.png"), *data(root), "--size", 32, "--out", tmp_path / "pairs")
    manifest = attach_pairs(load(root), [tmp_path / "pairs"])
    added = set(pair_notes(manifest, 224)) - set(pair_notes(manifest, 32))
    assert added == {"counterfactual pairs have 32 px, and are enlarged to the model's 224"}


def test_a_crop_into_the_central_square_can_be_used(root, tmp_path, command):
    command("import-pairs", run_tool(root, "wide"), *data(root), "--out", tmp_path / "pairs")
    assert len(attach_pairs(load(root), [tmp_path / "pairs"]).twins["cf"].rows) == 16


def test_a_grey_jpegs_compression_is_copied(tmp_path, root):
    original = Image.open(root / "00.png").convert("L")
    original.save(tmp_path / "edit.jpg", quality=20)
    factual, edited = matched_pair(original.convert("RGB"), tmp_path / "edit.jpg", None, "crop", None)
    assert factual.tobytes() == edited.tobytes()


def test_a_name_in_another_of_the_datas_folders_is_another_sample(root):
    for folder in "ab":
        (root / folder).mkdir()
    (root / "00.png").rename(root / "a/00.png"), (root / "01.png").rename(root / "b/01.png")
    change_csv(root, image=lambda table: ["a/00.png", "b/01.png", *table["image"][2:]])
    assert match_samples(["b/00.png", "out/00.png", "x/A/00.jpg", "01.png"], load(root)) == [NO_SAMPLE, 0, 0, 1]
    change_csv(root, id=[f"{number:02}" for number in range(1, 17)])
    assert match_samples(["01", "02"], load(root)) == [0, 1]


def test_a_csv_is_imported_as_what_it_says_it_is(root, tmp_path, command):
    run_tool(root, "crop")
    twins = "../edits/" + pd.read_csv(root / "labels.csv")["image"]
    change_csv(root, edited=twins, g_edited=twins[:4], code=[0, 1] * 8, value=["1.0", "0.0"] * 8)
    words = "import-pairs", root / "labels.csv", "--out", tmp_path / "pairs", "--data.edited_attribute", "sex"
    assert "The edits change sex" in command.error(*words, *data(root, "age"))
    assert command.json(*words, *data(root), "--role", "g", "--attribute", "code")["planned"] == 4


@pytest.mark.slow
def test_a_folder_is_not_imported_again_as_something_else(root, pairs, command):
    words = "import-pairs", root.parent / "edits", *data(root), "--out", pairs
    command(*words)
    assert "other settings" in command.error(*words, "--role", "unseen")
    assert "other settings" in command.error(*words, "--originals", root.parent / "edits")


@pytest.fixture
def pairs(root, tmp_path, command):
    command("import-pairs", run_tool(root, "crop"), *data(root), "--out", tmp_path / "pairs")
    return tmp_path / "pairs"


def test_a_folder_must_say_what_it_changes(root, pairs):
    (pairs / "pairs.json").unlink()
    assert attach_pairs(load(root), [pairs]).twins  # Its values tell.
    pd.read_csv(pairs / "pairs.csv").drop(columns="value").to_csv(pairs / "pairs.csv", index=False)
    with pytest.raises(UserError, match="sex, age could be meant"):
        attach_pairs(load(root, group="age"), [pairs])


@pytest.mark.parametrize("group", ["sex", "sex,age"])
@pytest.mark.slow
def test_pairs_of_other_images_with_the_same_ids_are_refused(group, root, pairs):
    Image.open(root / "05.png").save(root / "05.png", "JPEG", quality=80)
    assert attach_pairs(load(root, group=group), [pairs]).twins
    write_images(root, 1)
    with pytest.raises(UserError, match="made from other images"):
        attach_pairs(load(root, group=group), [pairs])


@pytest.mark.slow
def test_lost_edits_stand_beside_cd(root, pairs, tmp_path, command):
    table = pd.read_csv(pairs / "pairs.csv")
    table.loc[12, "status"] = "blocked"
    table.to_csv(pairs / "pairs.csv", index=False)
    command("train", *data(root), *TINY, "--out", tmp_path / "plain")
    trained = command("train", *data(root), *TINY, "--out", tmp_path / "paired", "--pairs", pairs)
    votes = table.drop(12)[["id"]].merge(pd.DataFrame({"reviewer": list("abcde"), "verdict": "correct"}), "cross")
    votes.to_csv(tmp_path / "votes.csv", index=False)
    audited = command("audit", tmp_path / "plain", "--pairs", pairs)
    command("review", "import", pairs, tmp_path / "votes.csv", "--current-images")
    command("review", "export", pairs, "--out", tmp_path / "export")
    for printed in trained, audited, command("audit", tmp_path / "plain", "--pairs", tmp_path / "export"):
        assert "1 of 1 (sex=f, smiling=no)" in " ".join(printed.split())


@pytest.mark.slow
def test_a_reviewed_folder_with_backslashes_is_whole_and_one_with_a_missing_file_is_refused(root, pairs, command):
    table = pd.read_csv(pairs / "pairs.csv")
    votes = table[["id"]].merge(pd.DataFrame({"reviewer": list("abcde"), "verdict": "correct"}), "cross")
    votes.to_csv(pairs.parent / "votes.csv", index=False)
    command("review", "import", pairs, pairs.parent / "votes.csv", "--current-images")
    table.replace("/", "\\\\", regex=True).to_csv(pairs / "pairs.csv", index=False)
    twins = attach_pairs(load(root), [pairs]).twins["cf"]
    assert (len(twins.rows), twins.origin) == (16, "reviewed: 8 of 8 validation and test edits kept")
    (pairs / table["edited"][15]).unlink()
    with pytest.raises(UserError, match="1 images of the reviewed pairs"):
        attach_pairs(load(root), [pairs])


def test_a_guessed_direction_stays_with_the_figure(root, negative, tmp_path):
    change_csv(root, gender=["female", "male"] * 8)
    own = negative.recipe.model_dump(include={"editor", "editor_class", "size"})
    edit_pairs(manifest := load(root), load_recipe("hair-length", own), tmp_path / "hair", Compute("cpu"))
    assert "guessed from sex" in pair_notes(attach_pairs(manifest, [tmp_path / "hair"]), 32)[-1]
