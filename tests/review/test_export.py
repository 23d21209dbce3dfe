import json
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from cfvision.data.loading import data_preset, load_manifest
from cfvision.data.pairs.attach import attach_pairs
from cfvision.data.pairs.folder import LEARNED_EDITOR, PairFolder
from cfvision.editing.recipe import Recipe
from cfvision.errors import UserError
from cfvision.review.pairs import PairSet
from cfvision.utils.files import file_hash


def test_the_export_holds_kept_pairs_and_names_nobody(folder, load, command, status, tmp_path):
    load(folder, {"p0": "+++--", "p1": "++---", "p5": "+++", "p6": "++"})
    load(folder, "id,reviewer,verdict,reason,comment\np6,Wilma,incorrect,Wilma's reason,Wilma's comment")
    command("review", "export", folder, "--out", out := tmp_path / "benchmark")
    exported = PairFolder.open(out)
    assert exported.kept() == set(exported.table["id"]) == {"p0", "p5"}
    assert list(exported.table["hash"]) == [file_hash(folder / f"edited-{n}.png") for n in (0, 5)]
    assert exported.info["review"]["agreement"] == status(folder)["agreement"] == status(out)["agreement"]
    listed = {name: digest for digest, name in map(str.split, (out / "SHA256SUMS").read_text().splitlines())}
    assert listed == {p.name: file_hash(p) for p in out.iterdir() if p.name not in ("SHA256SUMS", "DATASHEET.md")}
    assert len(list(out.glob("*.png"))) == 4 and len(pd.read_csv(out / "votes.csv")) == 16
    assert not any(b"Wilma" in path.read_bytes() for path in out.iterdir())
    sheet = (out / "DATASHEET.md").read_text(encoding="utf-8")
    for part in (r"For \<b\>research", "2 kept, 1 rejected", "Round 1 is unfinished", file_hash(out / "SHA256SUMS")):
        assert part in sheet
    Image.new("RGB", (8, 8), "blue").save(out / "edited-5.png")
    with pytest.raises(UserError, match="not the images that were reviewed: p5"):
        PairFolder.open(out).kept()


def test_a_refused_export_writes_nothing(folder, load, command, tmp_path):
    def refusal(out=tmp_path / "out"):
        return command.error("review", "export", folder, "--out", out)

    assert "no review yet" in refusal()
    load(folder, {"p0": "++"})
    assert "no kept pair" in refusal()
    load(folder, {"p0": "+++"})
    assert "--out" in refusal(out=folder)
    (folder / "factual-0.png").unlink()
    assert "Not counted: votes on replaced or missing images (3)" in refusal()
    assert {path.name for path in tmp_path.iterdir()} == {"pairs", "votes.csv"}


def write_data(root, name, ids):
    """A data set in its official layout, whose last three samples are for testing."""
    flags = [(n % 2, n // 2 % 2, n % 2) for n in range(len(ids))]
    if name == "celeba":
        images = [f"img_align_celeba/{sample}" for sample in ids]
        rows = [f"{i} " + " ".join(str(2 * flag - 1) for flag in row) for i, row in zip(ids, flags, strict=True)]
        splits = [f"{sample} {2 * (sample in ids[-3:])}" for sample in ids]
        files = {"list_attr_celeba.txt": ["6", "Male Blond_Hair Smiling", *rows], "list_eval_partition.txt": splits}
    else:
        images = [f"lfw/{sample[:-5]}/{sample}.jpg" for sample in ids]
        rows = [f"{i[:-5]}\t{i[-1]}\t" + "\t".join(map(str, row)) for i, row in zip(ids, flags, strict=True)]
        files = {"lfw_attributes_binary.txt": ["person\timagenum\tMale\tSmiling\tBlond Hair", *rows]}
        files["peopleDevTest.txt"] = ["2", *(f"{sample[:-5]}\t1" for sample in ids[-3:])]
    for number, image in enumerate(images):
        (root / image).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 10), (0, 0, 40 * number)).save(root / image)
    for file, lines in files.items():
        (root / file).write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("name", "ids", "fitting", "listing", "lines"),
    [
        (
            "celeba",
            [f"00000{n}.jpg" for n in range(6)],
            [3, 4],
            "celeba/list_attr_celeba_cd_eval.txt",
            ["Male,Blond_Hair,Smiling", "000003.jpg,1,1,1", "000004.jpg,-1,-1,-1"],
        ),
        (
            "lfw",
            ["A_A_0001", "B_B_0001", "C_C_0001", "D_van-D_0001", "D_van-D_0002", "E_E_0001"],
            [3],
            "lfw-py/lfw_attributes_binary_cd_eval.txt",
            ["person\timagenum\tMale\tSmiling\tBlond Hair", "D van-D\t1\t1\t1\t1"],
        ),
    ],
)
@pytest.mark.slow
def test_the_authors_layouts_open_again(
    make_folder, load, command, tmp_path, caplog, name, ids, fitting, listing, lines
):
    write_data(root := tmp_path / "data", name, ids)
    path, out = make_folder(ids, factual=None), tmp_path / "out"
    load(path, {ids[0]: "+++", ids[3]: "+++", ids[4]: "+++", ids[5]: "---"})
    command("review", "export", path, "--out", tmp_path / "bare")
    assert "review attach" in caplog.text and not (tmp_path / "bare" / listing).exists()
    command("review", "attach", path, "--data", name, "--root", root)
    command("review", "export", path, "--out", out)
    assert (out / listing).read_text().splitlines() == lines
    assert len(json.loads((out / "pairs.json").read_text())["review"]["cells"]) == 4
    manifest = load_manifest(data_preset(name), root)
    assert set(attach_pairs(manifest, [path]).twins["cf"].rows) & set(manifest.rows("test")) == {3, 4}
    for source, rows in (((out / listing).parent, fitting), (out, [0, 3, 4])):
        twins = attach_pairs(manifest, [source]).twins["cf"]
        assert twins.rows.tolist() == rows and twins.origin.startswith("reviewed")
        assert [file_hash(Path(p)) for p in twins.edited.paths] == [file_hash(path / f"edited-{n}.png") for n in rows]
        assert twins.factual.image(len(rows) - 1).tobytes() == manifest.inputs.image(rows[-1]).tobytes()


@pytest.mark.slow
def test_a_folder_from_the_editor(load, command, status, tmp_path):
    from cfvision.editing.untrained import save_untrained

    write_data(root := tmp_path / "data", "celeba", ids := [f"00000{n}.jpg" for n in range(6)])
    path, out = tmp_path / "pairs", tmp_path / "out"
    editor = ["--editor", save_untrained(tmp_path / "editor"), "--size", 32, "--steps", 1, "--device", "cpu"]
    command("edit", "--data", "celeba", "--root", root, "--split", "test", *editor, "--out", path)
    load(path, {ids[3]: "+++", ids[4]: "---"})
    assert [(cell["group"], cell["target"]) for cell in status(path)["cells"] if cell["kept"]] == [("1", "1")]
    command("review", "export", path, "--out", out)
    assert (out / "celeba" / "list_attr_celeba_cd_eval.txt").read_text() == "Male,Blond_Hair\n000003.jpg,1,1\n"
    assert "turn the man into a woman" in (out / "DATASHEET.md").read_text(encoding="utf-8")
    assert not any(bytes(tmp_path) in file.read_bytes() for file in out.glob("*.*"))
    assert PairFolder.open(out).kept() == {ids[3]}


def test_the_datasheet_gives_a_learned_editor_no_guidance_or_safety_checker(folder, load, command, tmp_path):
    recipe = Recipe(editor="faces", editor_class=LEARNED_EDITOR, edits=[], strength=0.9).model_dump(mode="json")
    (folder / "pairs.json").write_text(json.dumps({"format": 2} | PairFolder.open(folder).info | {"recipe": recipe}))
    load(folder, {PairSet(folder).table.index[0]: "+++"})
    command("review", "export", folder, "--out", tmp_path / "out")
    sheet = (tmp_path / "out" / "DATASHEET.md").read_text(encoding="utf-8")
    assert "strength: 0.9" in sheet
    assert not any(word in sheet for word in ("_guidance", "scheduler", "safety_checker"))


def test_an_audit_is_told_how_far_the_review_got(make_folder, load, command, tmp_path):
    write_data(root := tmp_path / "data", "celeba", ids := [f"00000{n}.jpg" for n in range(6)])
    manifest, path = load_manifest(data_preset("celeba"), root), make_folder(ids[2:])
    load(path, {ids[3]: "+++", ids[4]: "---", ids[5]: "++"})
    command("review", "export", path, "--out", out := tmp_path / "out")
    assert [attach_pairs(manifest, [source]).twins["cf"].origin for source in (path, out)] == [
        f"reviewed: {counts} still undecided; the decided ones may not be a random sample"
        for counts in ("1 of 3 validation and test edits kept, and 1", "1 of 4 edits kept, and 2")
    ]
    manifest.frame.loc[0, "split"] = "val"
    joined = attach_pairs(manifest, [out, make_folder(ids[:1], {"attribute": "Male"}, "other")]).twins["cf"]
    assert joined.attribute == "Male" and joined.origin.endswith("(test split); not reviewed (validation split)")


def test_the_datasheet_of_a_hand_made_folder_has_its_terms_and_losses(make_folder, load, command, tmp_path):
    write_data(root := tmp_path / "data", "celeba", ids := [f"00000{n}.jpg" for n in range(6)])
    path = make_folder(ids[3:], status=["ok", "ok", "blocked"], group=[1, 0, 1])
    command("review", "attach", path, "--data", "celeba", "--root", root)
    load(path, {ids[3]: "+++"})
    command("review", "export", path, "--out", out := tmp_path / "out")
    sheet = (out / "DATASHEET.md").read_text(encoding="utf-8")
    assert load_manifest(data_preset("celeba"), root).terms_of_use[:30] in sheet
    assert "by group: 0: 0 of 1 (0.0%); 1: 1 of 2 (50.0%)" in sheet


def test_attach_leaves_a_users_labels_as_they_are(make_folder, command, status, tmp_path):
    write_data(root := tmp_path / "data", "celeba", ids := [f"00000{n}.jpg" for n in range(6)])
    path, given = make_folder(ids[3:]), "id;Freckles\r\n" + "".join(f"{sample};1\r\n" for sample in ids)
    (path / "labels.csv").write_bytes(given.encode())
    for _ in range(2):
        command("review", "attach", path, "--data", "celeba", "--root", root)
    assert (path / "labels.csv").read_bytes() == given.encode()
    assert PairSet(path).labels.loc[ids[3:], ["Freckles", "Male"]].to_numpy().tolist() == [["1", m] for m in "101"]
