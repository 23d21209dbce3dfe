import numpy as np
import pytest

from cfvision.data.pairs.attach import attach_pairs
from cfvision.errors import UserError

# Blond_Hair, Male, Young and the split of 000001.jpg onwards.
ROWS = [(1, -1, 1, 0), (-1, 1, 1, 0), (-1, -1, -1, 0), (1, 1, -1, 1), (-1, 1, 1, 2), (1, -1, -1, 2)]
NAMES = [f"{number:06d}.jpg" for number in range(1, 7)]


@pytest.fixture
def celeba(tmp_path, paint):
    def lay_out(layout="official"):
        folder = tmp_path / "celeba" if layout == "torchvision" else tmp_path
        images = folder / "img_align_celeba" / ("img_align_celeba" if layout == "kaggle" else "")
        for number, name in enumerate(NAMES):
            paint(images / name, 10 * number)
        gap, suffix = (",", "csv") if layout == "kaggle" else ("  ", "txt")
        attributes = [gap.join(map(str, [name, *row[:3]])) for name, row in zip(NAMES, ROWS, strict=True)]
        splits = [f"{name}{gap}{row[3]}" for name, row in zip(NAMES, ROWS, strict=True)][::-1]
        if layout == "kaggle":
            attributes, splits = ["image_id,Blond_Hair,Male,Young", *attributes], ["image_id,partition", *splits]
        else:
            attributes = ["202599", "Blond_Hair Male Young ", *attributes]
        (folder / f"list_attr_celeba.{suffix}").write_text("\r\n".join(attributes))
        (folder / f"list_eval_partition.{suffix}").write_text("\n".join(splits))
        return tmp_path

    return lay_out


@pytest.mark.parametrize("layout", ["official", "kaggle", "torchvision"])
def test_layouts_give_one_manifest(celeba, load, levels, layout):
    manifest = load("celeba", celeba(layout))
    assert manifest.frame.to_dict("list") == {
        "id": NAMES,
        "split": ["train", "train", "train", "val", "test", "test"],
        "target": [1, 0, 0, 1, 0, 1],
        "group": [0, 1, 0, 1, 1, 0],
    }
    assert levels(manifest.inputs) == [0, 10, 20, 30, 40, 50]
    assert manifest.notes == ("subset: 6 of the published 202,599 samples",)


def test_intersectional_groups_in_any_letter_case(celeba, load):
    manifest = load("celeba", celeba(), target="blond hair", group="male,YOUNG")
    assert manifest.schema.groups[1] == "Male=0 & Young=1"
    assert manifest.frame["group"].tolist() == [1, 3, 0, 2, 3, 0]


def test_unknown_column_lists_the_nearest(celeba, command):
    assert "Nearest: Blond_Hair" in command.error("data", "celeba", "--root", celeba(), "--target", "Blonde")


def test_absent_data_says_where_it_looked_and_where_to_get_it(tmp_path, command):
    message = command.error("data", "celeba", "--root", tmp_path)
    assert str(tmp_path / "celeba") in message
    assert "mmlab.ie.cuhk.edu.hk" in message


def test_a_quota_page_is_recognised(celeba, load):
    root = celeba()
    (root / "list_attr_celeba.txt").write_text("<!DOCTYPE html><html>Quota exceeded</html>")
    with pytest.raises(UserError, match="is a web page"):
        load("celeba", root)


def test_missing_images_are_counted_or_skipped(celeba, load):
    root = celeba()
    (root / "img_align_celeba" / NAMES[1]).unlink()
    with pytest.raises(UserError, match=f"1 of 6 images are missing.*{NAMES[1]}"):
        _ = load("celeba", root).fingerprint
    assert NAMES[1] not in load("celeba", root, skip_missing=True).frame["id"].tolist()


@pytest.mark.parametrize("elsewhere", [False, True])
def test_celeba_cf_opens_unchanged(celeba, load, paint, levels, tmp_path, elsewhere):
    root = celeba()
    folder = tmp_path / "download" if elsewhere else root
    for number in 0, 4, 5:
        paint(folder / "img_align_celeba_edited_Male" / NAMES[number], 100 + number)
    paint(folder / "img_align_celeba_edited_original" / NAMES[4], 200)
    (folder / "list_attr_celeba_cd_eval.txt").write_text(f"Blond_Hair,Male,Young\n{NAMES[4]},0,1,1\n")
    twins = attach_pairs(load("celeba", root), [folder] * elsewhere).twins["cf"]
    assert twins.rows.tolist() == [0, 4]  # The last edit is in the test split, and not on the authors' list.
    assert (levels(twins.edited), levels(twins.factual), twins.group.tolist()) == ([100, 104], [0, 200], [1, 0])


def test_edits_of_another_attribute_are_refused(celeba, load, paint):
    root = celeba()
    paint(root / "img_align_celeba_edited_Male" / NAMES[0])
    manifest = load("celeba", root, group="Young")
    assert not manifest.twins
    with pytest.raises(UserError, match="they change Male, but the group is Young"):
        attach_pairs(manifest, [root])


def test_a_named_folder_of_edits_is_the_one_that_is_used(celeba, load, paint):
    root = celeba()
    for attribute in "Male", "Young":
        paint(root / f"img_align_celeba_edited_{attribute}" / NAMES[0])
    named = [root / "img_align_celeba_edited_Young"]
    assert attach_pairs(load("celeba", root, group="Male,Young"), named).twins["cf"].attribute == "Young"
    with pytest.raises(UserError, match="they change Young, but the group is Male"):
        attach_pairs(load("celeba", root), named)


def test_real_counts_match_a_plain_reading(real_data, load):
    folder = real_data("celeba") / "celeba"
    header, *lines = (folder / "list_attr_celeba.txt").read_text().splitlines()[1:]
    blond, male = (header.split().index(name) + 1 for name in ("Blond_Hair", "Male"))
    expected = sum(words[blond] == words[male] == "1" for words in map(str.split, lines))
    frame = load("celeba", folder.parent).frame
    assert np.sum(frame["target"] & frame["group"]) == expected
