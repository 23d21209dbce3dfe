import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from PIL import Image
from scipy.stats import binomtest
from statsmodels.stats.inter_rater import fleiss_kappa

from cfvision.data.pairs.folder import PairFolder
from cfvision.errors import UserError


def test_status_starts_no_review(folder, status, command):
    before = set(folder.iterdir())
    found = status(folder)
    assert (found["kept"], found["rejected"], found["pending"], found["keep_rate"]["value"]) == (0, 0, 8, None)
    assert "8 pending" in command("review", "status", folder)
    assert set(folder.iterdir()) == before and PairFolder.open(folder).kept() is None


def test_the_vote_rule_and_keep_rates(folder, load, status):
    votes = ["+++--", "++---", "+++", "++--", "---", "+++---", "+++----", "++++---"]
    load(folder, {f"p{number}": signs for number, signs in enumerate(votes)})
    found = status(folder)
    assert PairFolder.open(folder).kept() == {"p0", "p2", "p7"}
    assert (found["kept"], found["rejected"], found["pending"]) == (3, 3, 2)
    cells = {cell["group"] + cell["target"]: cell["keep_rate"]["value"] for cell in found["cells"]}
    assert cells == {"00": 0.5, "01": 1, "10": 0, "11": 0.5}
    assert [found["keep_rate"][end] for end in ("low", "high")] == pytest.approx(binomtest(3, 6).proportion_ci())
    assert found["rounds"][0] == {"round": 1, "panel": 5, "pairs": 8, "complete": 5, "votes": 35, "needed": 40}


def test_a_models_votes_never_count(folder, load, refused, status):
    load(folder, {"p0": "++", "p1": "+++--", "p2": "-----"})
    before = status(folder)
    load(folder, "id,reviewer,verdict\np0,m1,correct\np2,m1,correct", "--model")
    load(folder, "id,reviewer,verdict,kind\np0,m2,correct,Model-labelled\np0,m3,correct,model")
    after = status(folder)
    assert after["votes"] == {"human": 12, "model_labelled": 4, "outdated": 0}
    assert all(after[name] == before[name] for name in ("kept", "pending", "agreement", "rounds"))
    assert after["reviewers"][:5] == before["reviewers"] and after["reviewers"][5]["kind"] == "model-labelled"
    assert "cannot also be human" in refused(folder, "id,reviewer,verdict\np3,M1,correct")


def test_a_regenerated_or_lost_edit_loses_its_votes(folder, load, status):
    load(folder, {"p0": "+++", "p1": "+++", "p2": "+++"})
    Image.new("RGB", (8, 8), "blue").save(folder / "edited-0.png")
    (folder / "edited-1.png").unlink()
    found = status(folder)
    assert (found["kept"], found["pending"], found["votes"]["outdated"]) == (1, 7, 6)
    assert PairFolder.open(folder).kept() == {"p2"}


def test_agreement_and_discarding_a_reviewer(folder, load, status, command):
    load(folder, {"p0": "+++--", "p1": "+++++", "p2": "----+"})
    found = status(folder)
    assert found["agreement"][0]["fleiss_kappa"]["value"] == pytest.approx(fleiss_kappa([[3, 2], [5, 0], [1, 4]]))
    assert found["reviewers"][4]["agreement"]["value"] == pytest.approx((1 / 4 + 1 + 0) / 3)
    command("review", "revoke", folder, "R0")
    assert status(folder)["kept"] == 2
    command("review", "revoke", folder, "r0", "--discard-votes")
    assert PairFolder.open(folder).kept() == {"p1"}
    command("review", "restore", folder, "r0")
    assert PairFolder.open(folder).kept() == {"p0", "p1"}
    assert "r0" in command.error("review", "restore", folder, "r0")


def test_the_two_reliability_figures_by_hand(folder, load, status):
    load(folder, {"p0": "+++", "p2": "+++", "p4": "+++", "p5": "+++", "p6": "+++", "p7": "---"})
    (folder / "labels.csv").write_text("id,Gray_Hair\n" + "".join(f"p{number},-1\n" for number in range(8)))
    edits = {  # Sex, blond, gray, smiling, and the original's smile, which has no label.
        "p0": ["male,no,no,yes,yes"] * 3 + ["female,yes,yes,no,no"] * 2,  # All as it should be.
        "p2": ["female,no,no,no,no"] * 5,  # Sex stays, and blond is lost.
        "p4": ["Female,-1,-1,+1,0"] * 5,  # A smile is gained.
        "p5": ["female,yes,no,no,no"] * 5,  # Blond is gained.
        "p6": ["male,no,yes,no,yes"] * 4,  # The panel is incomplete.
        "p7": ["male,no,yes,no,yes"] * 5,  # The pair was rejected.
    }
    rows = [f"{pair},s{n},{answers}" for pair, panel in edits.items() for n, answers in enumerate(panel)]
    load(folder, "\n".join(["id,reviewer,sex,blond_hair,gray_hair,smiling,original_smiling", *rows]))
    found = status(folder)["reliability"]
    assert found["pairs"] == 4
    assert [row["rate"]["value"] for row in found["attributes"]] == [0.75, 0.5, 1, 0.75]
    for figure in (found["changed"], found["others_kept"]):
        assert list(figure.values()) == pytest.approx([0.75, *binomtest(3, 4).proportion_ci()])


def test_a_damaged_or_newer_review_is_an_error_everywhere(folder, load, command):
    load(folder, {"p0": "+++"})
    with closing(sqlite3.connect(folder / "review.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    for message in ("Upgrade cfvision", "not a database"):
        assert message in command.error("review", "status", folder)
        with pytest.raises(UserError, match=message):
            PairFolder.open(folder).kept()
        (folder / "review.sqlite").write_text("something else" * 100)


@pytest.mark.slow
def test_review_commands_import_no_torch(tmp_path):
    script = """
import pkgutil, sys, importlib, pathlib, cfvision.review, cfvision.cli
for module in pkgutil.iter_modules(cfvision.review.__path__):
    importlib.import_module("cfvision.review." + module.name)
cfvision.review.demo.start_demo(pathlib.Path(sys.argv[1]), 2, 1)
assert cfvision.cli.main(["review", "attach", sys.argv[1]]) == cfvision.cli.main(["review", "status", sys.argv[1]]) == 0
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "demo"], check=True)
