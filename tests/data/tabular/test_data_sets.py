import numpy as np
import pandas as pd
import pytest

from cfvision.data.datasets.tabular.published import VARIANTS
from cfvision.data.loading import data_preset, data_root, load_manifest
from cfvision.experiments.spec import load_table


def read(name, root=None, **settings):
    return load_manifest(data_preset(name) | settings, root)


def real(name, folder, **settings):
    if not (data_root(None) and (data_root(None) / folder).is_dir()):
        pytest.skip(f"CFVISION_DATA has no {folder}")
    return read(name, **settings)


def inputs(manifest):
    return [code["name"] for code in manifest.schema.inputs]


@pytest.mark.parametrize("separator", [",", ";"])
def test_a_raw_person_file_is_filtered_and_labelled(tmp_path, separator):
    draw = np.random.default_rng(0)
    codes = ["COW", "SCHL", "MAR", "OCCP", "POBP", "RELP", "SEX", "RAC1P", "CIT"]
    raw = pd.DataFrame({"RT": "P", "SERIALNO": "2018HU1", **{name: draw.integers(1, 4, 400) for name in codes}})
    raw = raw.assign(
        AGEP=draw.choice([16, 17, 40, 50], 400),
        PINCP=draw.choice([np.nan, -500, 100, 101, 50_000, 50_001, 90_000], 400),
        WKHP=draw.choice([np.nan, 1, 20, 40], 400),
        PWGTP=draw.choice([0, 1, 9, 9], 400),
    )
    (folder := tmp_path / "2018" / "1-Year").mkdir(parents=True)
    raw.to_csv(folder / "psam_p40.csv", index=False, sep=separator)
    kept = raw.query("AGEP > 16 and PINCP > 100 and WKHP > 0 and PWGTP >= 1")
    manifest = read("acs-income", tmp_path)
    assert list(manifest.frame["target"]) == list(kept["PINCP"] > 50_000)
    assert list(manifest.frame["group"]) == list(kept["RAC1P"] == 1)
    assert inputs(manifest) == ["AGEP", "COW", "SCHL", "MAR", "OCCP", "POBP", "RELP", "WKHP", "SEX"]
    dollars = read("acs-income", tmp_path, target="PINCP", group="CIT", regression=True)
    assert list(dollars.frame["target"]) == list(kept["PINCP"]) and len(dollars.schema.groups) == 3


def test_acs_income_has_the_published_groups_and_rates():
    manifest = real("acs-income", "acs_income")
    groups = manifest.frame.groupby("group")["target"]
    assert list(groups.size()) == [3653 + 914, 10680 + 2670]
    assert list(groups.mean()) == pytest.approx([0.208, 0.308], abs=0.002)
    assert manifest.inputs.array.shape == (17917, 9)


@pytest.mark.slow
def test_adult_keeps_its_official_test_split():
    manifest = real("adult", "adult")
    assert (len(manifest), len(manifest.rows("test"))) == (48842, 16281)
    assert manifest.schema.classes == ["<=50K", ">50K"] and manifest.frame["target"].sum() == 11687


def test_compas_keeps_later_events_from_the_model():
    manifest = real("compas", "compas")
    assert len(manifest) == 6172 and manifest.frame["group"].sum() == 3175
    later = {"is_violent_recid", "is_recid", "decile_score", "score_text", "event", "end"}
    assert later <= set(manifest.attributes) and not later & set(inputs(manifest))


@pytest.mark.slow
def test_loans_hide_whatever_reveals_the_chosen_target():
    outcome = {"Default", "MIS_Status", "ChgOffDate", "ChgOffPrinGr"}
    manifest = real("sba-loans", "sba")
    assert manifest.frame["target"].sum() == 686 and not outcome & set(inputs(manifest))
    assert not {"SBA_Appv", "Portion"} & set(inputs(real("sba-loans", "sba", target="GrAppv")))
    as_any_csv = read("csv", next((data_root(None) / "sba").glob("*.csv")), target="Default", group="New")
    assert not outcome & set(inputs(as_any_csv))


def test_loans_hide_the_term_whose_odd_months_reveal_a_default():
    manifest = real("sba-loans", "sba")
    odd = manifest.attributes["Term"].astype(int).to_numpy() % 12 > 0
    assert (odd == manifest.frame["target"]).mean() > 0.93
    assert not {"Term", "daysterm", "xx", "RealEstate", "Recession"} & set(inputs(manifest))


@pytest.mark.slow
def test_employees_hide_the_rate_in_either_unit():
    manifest = real("employees", "inx")
    assert (manifest.frame["target"].min(), manifest.frame["target"].max()) == (0, 1)
    for read_as in manifest, real("employees", "inx", target="EmpHourlyRate"):
        assert not {"hourly_rate", "EmpHourlyRate"} & set(inputs(read_as))


@pytest.mark.parametrize(("variant", "share"), [(0, 0.2), (31, 0.5)])
def test_synthetic_rows_follow_the_recipe(variant, share):
    manifest = read("synthetic", variant=variant, rows=2000)
    group, target = manifest.frame["group"], manifest.frame["target"]
    assert manifest.inputs.array.shape == (2000, 151) and group.mean() == pytest.approx(share, abs=0.03)
    unscaled = target / np.where(group, 1, 0.85)
    assert (unscaled.mean(), unscaled.std(ddof=0)) == pytest.approx((0, 1))
    assert target[group == 1].mean() - target[group == 0].mean() > 1
    correlation = np.corrcoef(manifest.inputs.array.T)
    assert np.median(correlation[:21, :21]) == pytest.approx(0.3, abs=0.04)
    assert np.abs(correlation[:21, 21:150]).mean() < 0.04


@pytest.mark.parametrize("scale", ["small", "paper"])
def test_the_synthetic_table_gives_each_variant_its_box(scale):
    for settings in load_table("layer-synthetic", scale).data.values():
        assert tuple(settings["rules.layer.bounds"]) == VARIANTS[settings["data"]["variant"]][3]
