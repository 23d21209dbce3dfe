import os
from dataclasses import replace

import numpy as np
import pytest

from cfvision.config.presets import preset_names
from cfvision.data.loading import data_preset, load_manifest
from cfvision.editing.plan import changed_attribute, file_name, make_plan
from cfvision.editing.recipe import load_recipe
from cfvision.errors import UserError

TO_MAN, TO_WOMAN = "turn the woman into a man", "turn the man into a woman"


@pytest.fixture(scope="module")
def portraits():
    return load_manifest(data_preset("portraits") | {"subsample": 600}, None)


def test_each_group_gets_its_prompt_and_every_image_is_edited(manifest):
    plan = make_plan(manifest, load_recipe())
    assert plan["id"].tolist() == [f"{number:02}.jpg" for number in range(12)]
    assert plan["prompt"].tolist() == [TO_MAN, TO_WOMAN] * 6
    assert plan["value"].tolist() == ["Male", "Female"] * 6
    assert plan["split"].tolist() == ["train"] * 8 + ["test"] * 4
    assert plan["image_guidance"].tolist() == [2.0] * 8 + [1.8] * 4


@pytest.mark.parametrize("name", preset_names("recipe"))
def test_shipped_recipes_have_the_papers_settings(name, portraits):
    recipe = load_recipe(name, {"ids": "*"})
    assert (recipe.size, recipe.steps, recipe.text_guidance, recipe.image_guidance) == (256, 50, 7.5, 1.8)
    assert changed_attribute(portraits, recipe) == {"cf": "sex", "g": "hair", "noop": None}[recipe.role]
    assert make_plan(portraits, recipe)["prompt"].str.len().min() > 0


def test_hair_edits_follow_the_label_where_there_is_one(portraits, manifest):
    plan = make_plan(portraits, load_recipe("hair-length"))
    assert (plan["value"] != portraits.attributes["hair"][plan.index]).all()
    assert (plan["prompt"] == "make the hair " + plan["value"]).all()
    unlabelled = replace(manifest, attributes=manifest.attributes.rename(columns={"sex": "gender"}))
    assert make_plan(unlabelled, load_recipe("hair-length"))["value"].tolist() == ["short", "long"] * 2


@pytest.mark.parametrize("seed", range(5))
def test_draws_are_balanced_nested_and_independent_of_order_and_recipe(portraits, seed):
    def draw(manifest, per_cell, name="sex", seed=seed):
        return make_plan(manifest, load_recipe(name, {"split": "test", "per_cell": per_cell, "seed": seed}))

    plan = draw(portraits, 5)
    assert plan.groupby(["group", "target"]).size().tolist() == [5] * 4
    assert set(plan["id"]) < set(draw(portraits, 6)["id"])
    assert plan["id"].tolist() == draw(portraits, 5, "no-change")["id"].tolist()
    assert set(plan["id"]) != set(draw(portraits, 5, seed=seed + 1)["id"])
    shuffled = draw(portraits.take(np.random.default_rng(seed).permutation(len(portraits))), 5)
    assert dict(shuffled[["id", "seed"]].values) == dict(plan[["id", "seed"]].values)
    assert plan["seed"].is_unique


def test_a_small_cell_limits_all_cells_and_an_empty_one_is_refused(manifest, caplog):
    recipe = load_recipe("training-pairs", {"per_cell": 2})
    assert len(make_plan(manifest.take(np.arange(1, 12)), recipe)) == 4
    assert "Only 1 images have group Female, target no" in caplog.text
    with pytest.raises(UserError, match="No image has group Female, target no"):
        make_plan(manifest.take(np.array([1, 2, 3])), recipe)


def test_filters(manifest):
    plan = make_plan(manifest, load_recipe("sex", {"where": {"Glasses": ["OFF"]}, "ids": "0[0-6]*"}))
    assert plan["id"].tolist() == ["00.jpg", "03.jpg", "06.jpg"]


def test_setting_image_guidance_sets_it_for_training_too(tmp_path):
    (tmp_path / "mine.yaml").write_text("base: sex\nimage_guidance: 1.4\n")
    assert load_recipe(str(tmp_path / "mine.yaml")).image_guidance_for("train") == 1.4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("base: sex\nsize: 250", "multiple of 8"),
        ("base: sex\ntext_guidance: 1", "greater than 1"),
        ("base: sex\nimage_guidance: 0.9", "greater than or equal to 1"),
        ("base: sex\nstep: 3", "Nearest: steps"),
        ("base: mine.yaml", "its own base"),
        ("size: 64", "edits is missing"),
        ("edits: [{when: {sex: yes}, prompt: p}]", "quotation marks"),
        ("edits: [{when: {sex: male}, value: female, prompt: p}]", "no prompt for 6 images, whose sex is Female"),
        ("edits: [{when: {sex: male}, value: femal, prompt: p}]", "Nearest: Female"),
        ("edits: [{when: {sex: [male, female]}, value: male, prompt: p}]", "already Male"),
        ("base: sex\nattribute: smiling", "the target"),
        ("base: sex\nattribute: glasses", "sensitive attribute is sex"),
        ("base: sex\nattribute: sex\nrole: g", "role cf"),
        ("base: sex\nsplit: val", "no image in split val"),
        ("base: sex\nwhere: {glases: x}", "Nearest: glasses"),
        ("base: sex\nids: x*", "No image"),
        ("base: sex\nper_cell: 1\nlimit: 3", "unbalance"),
    ],
)
def test_bad_recipes_name_their_fault(text, message, manifest, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        make_plan(manifest, load_recipe(str(tmp_path / "mine.yaml")))


def test_the_default_recipe_is_not_applied_to_another_group(photos):
    manifest = load_manifest(data_preset("custom") | {"target": "smiling", "group": "glasses"}, photos)
    with pytest.raises(UserError, match="--prompt off on"):
        make_plan(manifest, load_recipe())


def test_file_names_stay_distinct_and_inside_the_folder():
    ids = ["a.jpg", "A.jpg", "a.png", "a/jpg", "../../a.jpg", "/a.jpg", "é" * 500, "ü" * 500]
    names = [file_name(name) for name in ids]
    assert len({name.lower() for name in names}) == len(ids)
    assert all(name.count("/") == 1 and ".." not in name and len(name) < 100 for name in names)


@pytest.mark.skipif("CFVISION_DATA" not in os.environ, reason="needs CFVISION_DATA")
@pytest.mark.parametrize(("data", "female"), [("celeba", "0"), ("lfw", "0"), ("fairface", "Female")])
@pytest.mark.slow
def test_candidates_from_real_data(data, female):
    try:
        manifest = load_manifest(data_preset(data), None)
    except UserError as error:
        pytest.skip(str(error))
    plan = make_plan(manifest, load_recipe("lfw-cf" if data == "lfw" else "celeba-cf", {"per_cell": 10}))
    assert plan.groupby(["split", "group", "target"]).size().tolist() == [10] * 4
    assert ((plan["prompt"] == TO_MAN) == (plan["group"] == female)).all()
    assert data != "lfw" or plan["source"].str.endswith("_0001.jpg").all()
