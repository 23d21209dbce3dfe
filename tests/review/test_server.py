import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from PIL import Image

from cfvision.data.pairs.folder import PairFolder
from cfvision.review.pairs import PairSet
from cfvision.review.web.server import Gate
from cfvision.review.web.task_queue import Ballot, TaskQueue


def test_nothing_is_served_without_the_right_link(folder, site, command):
    web = site(folder)
    task = web.a.tasks()[0]
    image = f"image/{task['key']}/{task['fingerprint']}/edited"
    paths = ["", "brief", "next", "page/review.js", "page/shared.css", image]
    assert {web.a.get(path).status_code for path in paths} == {200}
    command("review", "revoke", folder, "a")
    mixed = web.b.link.partition("-")[0] + "-" + web.c.link.partition("-")[2]
    for link in (web.a.link, mixed, "/review/é/", web.organiser.link.replace("organise", "review")):
        stranger = web.visitor(link)
        assert {stranger.get(path).status_code for path in paths} == {403}
        assert {stranger.send(path, {}).status_code for path in ("vote", "undo", "prepared")} == {403}
    posing = web.visitor(web.b.link.replace("review", "organise"))
    for path in ("", "status", "pairs", "image/edited?id=p0", "votes.csv", "page/organise.js"):
        assert (posing.get(path).status_code, web.organiser.get(path).status_code) == (403, 200)
    assert {web.b.get(path).status_code for path in ("pairs", "image/edited?id=p0")} == {404}
    for path in ("status", "votes.csv", "page/organise.js", "page/..%2Fquestionnaires%2Fsex.yaml", "pairs.csv"):
        assert web.b.get(path).status_code == 404
    assert {web.client.get(path).status_code for path in ("/", "/docs", "/openapi.json")} == {404}
    renewed = command("review", "invite", folder, "a").split()[-1]
    assert (web.client.get(renewed).status_code, web.a.get().status_code) == (200, 403)
    assert (folder / "review.key").stat().st_mode & 0o077 == 0


def test_bad_votes_are_refused_and_a_repeat_counts_once(folder, site):
    web = site(folder)
    task = web.a.tasks()[0]
    for wrong in ({}, {"verdict": "maybe"}, {"verdict": "correct", "reviewer": "b"}, {"answers": {"sex": "male"}}):
        assert web.a.post("vote", task, **wrong).status_code == 400
    assert web.a.post("vote", task, verdict="correct", comment="x" * 20_000).status_code == 413
    assert web.client.post(web.a.link + "vote", content=iter([b" " * 9000] * 2)).status_code == 413
    codes = [web.a.post("vote", task, verdict=v).status_code for v in ("correct", "correct", "incorrect")]
    assert codes == [200, 200, 409]
    web.b.post("undo", task)
    assert web.store.votes()[["reviewer", "verdict"]].to_numpy().tolist() == [["a", "correct"]]
    assert web.a.post("undo", task).json()["tasks"][0]["key"] == task["key"] and web.store.votes().empty


@pytest.mark.slow
def test_own_orders_whole_panels_and_blindness(make_folder, site):
    path = make_folder([f"pair{number}" for number in range(20)])
    web = site(path)
    before = web.b.get("next").json()
    orders = [web.a.finish()]
    assert web.b.get("next").json() == before and "pair" not in str(before).replace("paired", "")
    assert site(path).b.get("next").json() == before
    orders += [reviewer.finish() for reviewer in (web.b, web.c, web.d, web.e)]
    assert len(set(map(tuple, orders))) == 5 and all(sorted(order) == list(range(20)) for order in orders)
    assert web.f.tasks() == [] and web.f.post("vote", before["tasks"][0], verdict="correct").status_code == 409


@pytest.mark.slow
def test_test_pairs_lead_and_a_part_of_them_is_a_random_sample(make_folder, site, status, load, command, monkeypatch):
    monkeypatch.setattr("cfvision.review.web.task_queue.BLOCK", 20)
    ids = [f"p{number}" for number in range(60)]
    path = make_folder(ids, split=["test"] * 40 + ["train"] * 20)
    pd.DataFrame({"id": ids, "priority": range(60)}).to_csv(path / "screening.csv")
    web = site(path)
    assert set(web.a.tasks()[0]) == {"key", "fingerprint", "paired", "labels", "draft"}
    seen = web.a.finish(20)
    assert min(seen) < 20 <= max(seen) < 40 and status(path)["random_sample"]
    load(path, {"p0": "+++"})
    assert not status(path)["random_sample"] and "may not be a random sample" in command("review", "status", path)


def test_the_decided_pairs_are_no_random_sample_while_a_disputed_one_waits(folder, site, status):
    web = site(folder)
    assert len(web.a.finish()) == len(web.b.finish()) == 8
    for verdict, is_random in ("correct", True), ("incorrect", False):
        assert web.c.post("vote", web.c.tasks()[0], verdict=verdict).status_code == 200
        assert status(folder)["random_sample"] is is_random
        assert PairFolder.open(folder).randomly_reviewed() is is_random


def test_round_two_gets_kept_pairs_after_the_examples(folder, site, load):
    web = site(folder)
    assert web.z.tasks() == []
    load(folder, {"p2": "+++", "p3": "---"})
    [task] = web.z.tasks()
    assert web.z.number(task) == 2 and task["labels"] == {"sex": "female", "blond_hair": "yes"}
    edit = {"sex": "male", "blond_hair": "yes", "gray_hair": "no", "smiling": "no"}
    answers = edit | {"original_gray_hair": "no", "original_smiling": "yes"}
    assert "worked examples" in web.z.post("vote", task, answers=answers).text
    web.z.send("prepared", {})
    assert [web.z.post("vote", task, answers=given).status_code for given in (edit, answers)] == [400, 200]


@pytest.mark.parametrize("side", ["edited", "factual"])
def test_a_vote_on_a_replaced_image_is_refused(folder, site, side):
    web = site(folder)
    task = web.a.tasks()[0]
    Image.new("RGB", (8, 8), "blue").save(folder / f"{side}-{web.a.number(task)}.png")
    assert web.a.post("vote", task, verdict="correct").status_code == web.a.image(task).status_code == 409
    again = web.a.tasks()[0]
    assert again["key"] == task["key"] and web.a.post("vote", again, verdict="correct").status_code == 200


def test_only_images_within_the_folder_are_served(make_folder, site, tmp_path):
    Image.new("RGB", (8, 8), (99, 0, 0)).save(outside := tmp_path / "outside.png")
    edited = ["edited-0.png", "../outside.png", str(outside), "link.png", "pairs.csv"]
    path = make_folder(list("vwxyz"), edited=edited, factual=None)
    (path / "link.png").symlink_to(outside)
    web = site(path)
    assert sorted(web.a.image(task).status_code for task in web.a.tasks()) == [200, 409]
    assert web.a.tasks()[0]["paired"] is False and web.a.finish() == [0]


def test_a_vote_that_cannot_be_stored_is_not_acknowledged(folder, site):
    web = site(folder)
    task = web.a.tasks()[0]
    web.store.db.execute("PRAGMA busy_timeout = 0")
    reader = sqlite3.connect(folder / "review.sqlite")
    reader.executescript("BEGIN; SELECT * FROM votes;")
    assert web.a.post("vote", task, verdict="correct").status_code == 503
    reader.close()
    assert web.store.votes().empty and web.a.post("vote", task, verdict="correct").json()["done"] == 1


def test_a_refused_start_leaves_no_review(folder, command):
    for more in (["--split", "val"], ["--round1", "a", "--round2", "A"], ["--questionnaire", "nope"], ["--url", "x"]):
        command.error("review", "serve", folder, "--port", 0, *more)
    assert "--out" in command.error("review", "demo", "--out", folder, "--port", 0)
    assert not list(folder.glob("*.sqlite"))


@pytest.mark.parametrize("disk_full", [False, True])
def test_waiting_votes_share_one_commit_or_fail_together(folder, site, disk_full):
    queue = TaskQueue(PairSet(folder), (web := site(folder)).store)
    gate, statements = Gate(queue), []
    tokens = [reviewer.link.split("/")[2] for reviewer in (web.a, web.b, web.c)]
    named = {"key": queue.order.keys[0], "fingerprint": queue.pairs.images(queue.order.ids[0]).fingerprint}

    def work(person):
        if disk_full and person.name == "c":
            raise sqlite3.OperationalError("database or disk is full")
        queue.vote(person, Ballot(**named, revision=0, verdict="maybe" if person.name == "b" else "correct"))

    web.store.db.set_trace_callback(statements.append)
    with ThreadPoolExecutor(3) as pool, gate.enter(tokens[0]):
        replies = []
        for token in tokens:
            replies.append(pool.submit(gate.change, token, work))
            while len(gate._waiting) < len(replies):
                time.sleep(0.001)
        statements.clear()
    errors = [type(reply.exception()).__name__ for reply in replies]
    assert errors == (["OperationalError"] * 3 if disk_full else ["NoneType", "UserError", "NoneType"])
    assert statements.count("COMMIT") == (not disk_full)
    assert list(web.store.votes()["reviewer"]) == ([] if disk_full else ["a", "c"])
    with gate.enter(tokens[0]) as person:
        assert queue.state(person)["done"] == (not disk_full)
