"""Whole reviews by keyboard, against the real server."""

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from cfvision.review.pairs import PairSet
from cfvision.review.store import reading

pytestmark = pytest.mark.slow


def test_both_rounds_then_export_and_audit(tab, serve, command, status, tmp_path):
    page = tab.page
    path, out, run = tmp_path / "pairs", tmp_path / "benchmark", tmp_path / "run"
    links = serve("demo", "--out", path, "--pairs", 4, "--panel", 3).links
    pairs = pd.read_csv(path / "pairs.csv", keep_default_na=False).set_index("id")
    labels = pd.read_csv(path / "labels.csv").set_index("id")
    by_pixels = {Image.open(path / file).tobytes(): pair for pair, file in pairs["edited"].items()}
    good = list(pairs.index[pairs["fault"] == ""])

    for name in ("filter-1", "filter-2", "filter-3"):
        page.goto(links[name])
        view = tab.press("Enter")
        while view == "task":
            pair = by_pixels[tab.shown()]
            dissents = (name, pair) == ("filter-3", good[0])
            view = tab.press("x" if dissents else "c" if pair in good else "1")
        expect(page.locator("#count")).to_have_text("4 done, 0 left")

    for name in ("label-1", "label-2", "label-3"):
        page.goto(links[name])
        assert tab.press("Enter", "1", "Enter", "Enter") == "example"
        view = tab.press("Enter")
        while view == "task":
            pair = by_pixels[tab.shown()]
            own = labels.loc[pair]
            assert f"sex: {own['sex']}" in page.inner_text("#labels")
            glasses = bool(own["glasses"]) != (pair == good[1])  # The whole panel sees this one change.
            firsts = [own["sex"] == "male", own["hair"] == "short", glasses, own["smiling"]]
            view = tab.press("2", "u", *("1" if first else "2" for first in firsts))

    found = status(path)
    assert (found["kept"], found["rejected"], found["pending"], found["votes"]["human"]) == (3, 1, 0, 21)
    assert found["reasons"] == {"No listed trait changes": 3}
    assert found["reliability"]["changed"]["value"] == 1
    assert found["reliability"]["others_kept"]["value"] == pytest.approx(8 / 9)
    page.goto(links["organiser"])
    expect(page.locator("#headline")).to_contain_text("3 kept, 1 rejected")
    expect(page.locator("#tables")).to_contain_text("88.9%")

    command("review", "export", path, "--out", out)
    command("train", "--data", "portraits", "--data.samples", 100, "--epochs", 1, "--out", run)
    audit = command.json("audit", run, "--pairs", out)
    assert any("pairs are reviewed" in note for note in audit["notes"])
    [file] = (run / "audits").glob("*.csv")
    paired = pd.read_csv(file).dropna(subset="cf_prediction")
    assert list(paired["id"]) == good and audit["cd"]["value"] is not None


def test_tools_undo_resuming_and_a_lost_connection(tab, serve, folder, command):
    def verdicts():
        with reading(PairSet(folder)) as store:
            return list(store.votes()["verdict"])

    page, name, comment = tab.page, "<b>Ann</b>", "<i>odd</i> c x u"
    server = serve("serve", folder, "--round1", name)
    page.goto(server.links[name])
    tab.press("Enter", "z", "b")
    assert name in page.inner_text("#who") and page.locator(".traits li").count() == 10
    expect(page.locator("#edit")).to_have_css("transform", "matrix(2, 0, 0, 2, 0, 0)")
    page.wait_for_selector("#blink")
    assert page.get_attribute("#blink", "src") == page.get_attribute("#original", "src")

    first = tab.shown()
    for _ in range(3):  # A held key votes once.
        page.keyboard.down("c")
        tab.settle()
    page.keyboard.up("c")
    assert verdicts() == ["correct"] and tab.shown() != first
    tab.press("u")
    assert verdicts() == [] and tab.shown() == first
    tab.press("m")
    page.keyboard.type(comment)
    tab.press("Enter", "x")
    second = tab.shown()
    page.reload()
    assert tab.settle() == "task" and tab.shown() == second

    server.process.kill()
    server.process.wait()
    page.keyboard.press("c")
    expect(page.locator("#alarm")).to_contain_text("NOT saved")
    page.keyboard.press("x")
    assert tab.shown() == second and page.inner_text("#count") == "1 done, 7 left"
    serve("serve", folder, port=server.port)
    expect(page.locator("#note")).to_have_text("The previous pair is saved as correct.")
    expect(page.locator("#alarm")).to_be_hidden()

    command("review", "revoke", folder, name)
    assert tab.press("c") == "closed" and "Not saved" in page.inner_text("#note")
    assert verdicts() == ["incorrect", "correct"]
    page.goto(server.links["organiser"])
    expect(page.locator("#tables")).to_contain_text(name)
    page.click("#to-pairs")
    expect(page.locator("#pairs")).to_contain_text(f"{name} incorrect{comment}")
    assert page.locator("main b, main i").count() == 0
