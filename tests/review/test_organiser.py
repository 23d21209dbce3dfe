"""What the organiser is told: the pairs, the next steps, and figures that agree wherever they appear."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cfvision.data.pairs.folder import PairFolder
from cfvision.errors import UserError
from cfvision.review.web import dashboard
from cfvision.utils import markdown


def steps(figures):
    return {step["name"]: step for step in figures["next_steps"]}


def test_every_pair_and_comment_can_be_reached(make_folder, site, load):
    path = make_folder(ids := [f"p{number}" for number in range(93)])
    load(path, "id,reviewer,verdict,comment\n" + "".join(f"{i},Ann,correct,about {i}\n" for i in ids))
    web = site(path)
    pages = [web.organiser.get("pairs", votes="comment", page=page).json() for page in (1, 2, 3, 99)]
    assert [pair["votes"][0]["comment"] for page in pages for pair in page["pairs"]] == [f"about {i}" for i in ids]
    assert web.organiser.get("pairs", page=0).text == "page: Input should be greater than or equal to 1."
    assert web.organiser.get("image/edited", id="../pairs.csv").status_code == 404


def test_the_filters(folder, site, load):
    load(folder, {"p0": "+++++", "p1": "++++-", "p2": "---++", "p3": "+", "p7": "---"})
    load(folder, "id,reviewer,verdict,reason\np0,m,incorrect,100% (odd)", "--model")
    load(folder, "id,reviewer,sex,blond_hair,gray_hair,smiling\np0,y,male,no,no,no\np0,x,male,no,no,yes")
    web = site(folder)
    for filters, wanted in [
        ({"outcome": "rejected"}, "27"),
        ({"outcome": "pending", "cell": "Male = 0, Blond_Hair = 1"}, "3"),
        ({"votes": "disputed"}, "21"),
        ({"votes": "unanimous"}, "07"),
        ({"votes": "disputed-2"}, "0"),
        ({"votes": "reason"}, "0"),
        ({"votes": "reason", "reviewer": "r0"}, ""),
        ({"reviewer": "r3"}, "012"),
        ({"search": "0% (O"}, "0"),
        ({"search": "P6"}, "6"),
        ({"outcome": "nonsense"}, ""),
    ]:
        found = web.organiser.get("pairs", **filters).json()["pairs"]
        assert "".join(pair["id"][1] for pair in found) == wanted, filters


@pytest.mark.slow
@pytest.mark.parametrize("side", ["edited", "factual"])
def test_replacing_either_image_sets_its_votes_aside_everywhere(folder, site, load, command, tmp_path, side):
    load(folder, {f"p{number}": "+++++" for number in range(8)})
    web, file = site(folder), folder / f"{side}-0.png"
    reviewed = file.read_bytes()
    Image.new("RGB", (8, 8), "blue").save(file)
    figures = web.organiser.get("status").json()
    assert (figures["pending"], figures["votes"]["human"], figures["votes"]["outdated"]) == (1, 35, 5)
    assert "p0 has changed" in steps(figures)["replaced"]["text"] and len(web.a.tasks()) == 1
    for text in (web.organiser.get("votes.csv").text, command("review", "votes", folder)):
        assert pd.read_csv(io.StringIO(text))["outdated"].value_counts().to_dict() == {False: 35, True: 5}
    [pair] = web.organiser.get("pairs", outcome="pending").json()["pairs"]
    assert {vote["uncounted"] for vote in pair["votes"]} == {"on earlier images"}
    command("review", "export", folder, "--out", out := tmp_path / "out")
    assert PairFolder.open(folder).kept() == PairFolder.open(out).kept() == {f"p{n}" for n in range(1, 8)}
    assert len(pd.read_csv(out / "votes.csv")) == 35
    file.write_bytes(reviewed)
    assert web.organiser.get("status").json()["kept"] == 8 and web.a.tasks() == []
    Image.new("RGB", (8, 8), "blue").save(out / f"{side}-1.png")
    with pytest.raises(UserError, match="not the images that were reviewed: p1"):
        PairFolder.open(out).kept()


@pytest.mark.slow
def test_a_lost_or_damaged_image_is_named_until_it_is_mended(folder, site, status, command):
    web, sound = site(folder), (folder / "edited-1.png").read_bytes()
    (folder / "factual-0.png").unlink()
    (folder / "edited-1.png").write_text("not an image")
    while tasks := web.a.tasks():
        if web.a.image(tasks[0]).is_success:
            web.a.post("vote", tasks[0], verdict="correct")
    step = status(folder)["next_steps"][0]
    assert (step["title"], step["urgent"]) == ("2 pairs cannot be shown", True)
    assert all(part in step["text"] for part in ("factual-0.png, is missing", "edited-1.png", "Restore the files"))
    assert step["text"] in command("review", "status", folder)
    (folder / "edited-1.png").write_bytes(sound)
    assert steps(status(folder))["unshowable"]["pairs"] == 1 and web.a.finish() == [1]


@pytest.mark.slow
def test_the_next_step_from_start_to_finish(make_folder, site, status, command, load):
    path = make_folder(["p0", "p1"], split=["test", "train"])
    assert "Nobody has a link" in steps(status(path))["unserved-1"]["text"]
    web = site(path, "abcde", splits=["test"])
    task = web.a.tasks()[0]
    for name, verdict in zip("abcd", ["correct", "incorrect"] * 2, strict=True):
        getattr(web, name).post("vote", task, verdict=verdict)
    assert steps(status(path))["waiting-1"]["text"] == "These reviewers can cast them: e (not started)."
    command("review", "revoke", path, "e", "--discard-votes")
    short = steps(status(path))["short-1"]
    assert all(part in short["text"] for part in ("p0", "Revoked or discarded: e", "Invite 1 more"))
    assert short["command"] == f"cfvision review invite {path} NAME --round 1"
    load(path, {"p0": "+"})
    assert "Invite 4 more" in steps(status(path))["short-2"]["text"]
    labels = "".join(f"p0,s{number},male,no,no,no\n" for number in range(5))
    load(path, f"id,reviewer,sex,blond_hair,gray_hair,smiling\n{labels}")
    assert list(steps(status(path))) == ["split", "export"]
    load(path, {"p1": "---"})
    assert [step["title"] for step in status(path)["next_steps"]] == ["The review is finished"]


def test_the_page_and_the_datasheet_have_one_table_of_reasons(folder, site, load, command, tmp_path):
    reasons = [f"own words {number}" for number in range(20)] + ["something else changes", ""]
    load(folder, {"p0": "+++"})
    load(folder, "id,reviewer,verdict,reason\n" + "".join(f"p1,s{n},incorrect,{r}\n" for n, r in enumerate(reasons)))
    table = site(folder).organiser.get("status").json()["tables"][-1]
    counts = {"Other": "20", "Something else changes": "1", "No reason given": "1", "All incorrect votes": "22"}
    assert dict(table["rows"]) == counts
    command("review", "export", folder, "--out", out := tmp_path / "out")
    assert markdown.table(table["header"], table["rows"], [False, True]) in (out / "DATASHEET.md").read_text("utf-8")


@pytest.mark.parametrize("habit", ["careful", "random", "always correct", "contrary"])
@pytest.mark.slow
def test_a_careless_reviewer_is_flagged_and_listed_first(make_folder, site, load, habit):
    path, random = make_folder([f"p{number}" for number in range(80)]), np.random.default_rng(1)
    correct = (random.random((80, 1)) < 0.7) ^ (random.random((80, 5)) < 0.1)
    habits = {"random": random.random(80) < 0.5, "always correct": True, "contrary": ~correct[:, 3]}
    correct[:, 3] = habits.get(habit, correct[:, 3])
    load(path, {f"p{number}": np.where(row, "+", "-") for number, row in enumerate(correct)})
    figures = site(path).organiser.get("status").json()
    [table] = [table for table in figures["tables"] if table["title"] == "Reviewers"]
    flagged = [row["name"] for row in figures["reviewers"] if row["flag"]]
    if habit == "careful":
        assert flagged == table["flagged"] == []
    else:
        assert flagged == [table["rows"][0][0]] == ["r3"] and table["flagged"] == [0]
        assert figures["next_steps"][0]["command"].endswith("r3 --discard-votes")
    assert "finished-1" in steps(figures)


def test_nobody_is_flagged_on_a_few_pairs(folder, load, status):
    load(folder, {f"p{number}": "++++-" if number % 2 else "----+" for number in range(8)})
    assert [row["flag"] for row in status(folder)["reviewers"]] == [None] * 5


@pytest.mark.parametrize("careless", [1, 2])
def test_nobody_is_flagged_without_a_majority_to_compare_with(make_folder, load, status, careless):
    path = make_folder([f"p{number}" for number in range(64)])
    load(path, {f"p{n}": ["+-"[n >> reviewer & 1] for reviewer in range(1 + careless)] for n in range(64)})
    figures = status(path)
    assert not any(row["flag"] for row in figures["reviewers"]) and "disagreement" in steps(figures)


def test_the_counts_of_a_round_agree_and_its_end_is_shown(folder, site, status, command):
    web = site(folder, "abcde")
    for reviewer, count in (web.a, 8), (web.b, 8), (web.c, 5), (web.d, 2):
        reviewer.finish(count)
    figures = status(folder)
    waiting, first = steps(figures)["waiting-1"], figures["rounds"][0]
    assert first["needed"] - first["votes"] == 17 and "17 votes" in waiting["title"]
    assert f"d ({web.d.state()['left']} to go)" in waiting["text"]
    assert "Male=0" in command("review", "status", folder)
    web.c.finish()
    assert "finished-1" in steps(status(folder))


def test_a_large_review_is_not_summed_up_anew_for_every_request(folder, site, monkeypatch):
    monkeypatch.setattr(dashboard, "FREE_SECONDS", -100)
    web = site(folder)
    moments = [web.organiser.get("status").json()["time"] for _ in range(3)]
    assert moments[0] < moments[1] == moments[2]
