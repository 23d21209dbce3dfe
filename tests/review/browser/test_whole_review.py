"""The pages in real Chromium, worked by keyboard."""

import base64
import io
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from cfvision.review.pairs import PairSet
from cfvision.review.store import reading

expect.set_options(timeout=60_000)
READ_EDIT = """() => {
    const canvas = Object.assign(document.createElement("canvas"), {width: 256, height: 256});
    canvas.getContext("2d").drawImage(document.getElementById("edit"), 0, 0);
    return canvas.toDataURL().split(",")[1];
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        found = [*map(shutil.which, ("chromium", "google-chrome")), playwright.chromium.executable_path]
        executable = next((path for path in found if path and Path(path).exists()), None)
        if executable is None:
            stop = pytest.fail if os.environ.get("CFVISION_REQUIRE_TOOLS") == "1" else pytest.skip
            stop("no Chromium: install it, or run `playwright install chromium`")
        browser = playwright.chromium.launch(executable_path=executable)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A page that must raise no error, and ask nothing of another host."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda r: r.url.startswith(("http://127.0.0.1:", "blob:", "data:")) or faults.append(r.url))
    yield page
    page.close()
    assert not faults


def settle(page):
    return page.wait_for_selector("body[aria-busy=false]").get_attribute("data-view")


def press(page, *keys):
    for key in keys:
        settle(page)
        page.keyboard.press(key)
    return settle(page)


def shown(page):
    """The pixels of the edit on screen."""
    return Image.open(io.BytesIO(base64.b64decode(page.evaluate(READ_EDIT)))).convert("RGB").tobytes()


def test_both_rounds_then_export_and_audit(page, serve, command, status, tmp_path):
    path, out, run = tmp_path / "pairs", tmp_path / "benchmark", tmp_path / "run"
    links = serve("demo", "--out", path, "--pairs", 4, "--panel", 3).links
    pairs = pd.read_csv(path / "pairs.csv", keep_default_na=False).set_index("id")
    labels = pd.read_csv(path / "labels.csv").set_index("id")
    by_pixels = {Image.open(path / file).tobytes(): pair for pair, file in pairs["edited"].items()}
    good = list(pairs.index[pairs["fault"] == ""])

    for name in ("filter-1", "filter-2", "filter-3"):
        page.goto(links[name])
        view = press(page, "Enter")
        while view == "task":
            pair = by_pixels[shown(page)]
            dissents = (name, pair) == ("filter-3", good[0])
            view = press(page, "x" if dissents else "c" if pair in good else "1")
        expect(page.locator("#count")).to_have_text("4 done, 0 left")

    for name in ("label-1", "label-2", "label-3"):
        page.goto(links[name])
        assert press(page, "Enter", "1", "Enter", "Enter") == "example"
        view = press(page, "Enter")
        while view == "task":
            pair = by_pixels[shown(page)]
            own = labels.loc[pair]
            assert f"sex: {own['sex']}" in page.inner_text("#labels")
            glasses = bool(own["glasses"]) != (pair == good[1])  # The whole panel sees this one change.
            firsts = [own["sex"] == "male", own["hair"] == "short", glasses, own["smiling"]]
            view = press(page, "2", "u", *("1" if first else "2" for first in firsts))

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


def test_tools_undo_resuming_and_a_lost_connection(page, serve, folder, command):
    def verdicts():
        with reading(PairSet(folder)) as store:
            return list(store.votes()["verdict"])

    name, comment = "<b>Ann</b>", "<i>odd</i> c x u"
    server = serve("serve", folder, "--round1", name)
    page.goto(server.links[name])
    press(page, "Enter", "z", "b")
    assert name in page.inner_text("#who") and page.locator(".traits li").count() == 10
    expect(page.locator("#edit")).to_have_css("transform", "matrix(2, 0, 0, 2, 0, 0)")
    page.wait_for_selector("#blink")
    assert page.get_attribute("#blink", "src") == page.get_attribute("#original", "src")

    first = shown(page)
    for _ in range(3):  # A held key votes once.
        page.keyboard.down("c")
        settle(page)
    page.keyboard.up("c")
    assert verdicts() == ["correct"] and shown(page) != first
    press(page, "u")
    assert verdicts() == [] and shown(page) == first
    press(page, "m")
    page.keyboard.type(comment)
    press(page, "Enter", "x")
    second = shown(page)
    page.reload()
    assert settle(page) == "task" and shown(page) == second

    server.process.kill()
    server.process.wait()
    page.keyboard.press("c")
    expect(page.locator("#alarm")).to_contain_text("NOT saved")
    page.keyboard.press("x")
    assert shown(page) == second and page.inner_text("#count") == "1 done, 7 left"
    serve("serve", folder, port=server.port)
    expect(page.locator("#note")).to_have_text("The previous pair is saved as correct.")
    expect(page.locator("#alarm")).to_be_hidden()

    command("review", "revoke", folder, name)
    assert press(page, "c") == "closed" and "Not saved" in page.inner_text("#note")
    assert verdicts() == ["incorrect", "correct"]
    page.goto(server.links["organiser"])
    expect(page.locator("#tables")).to_contain_text(name + comment)
    assert page.locator("#tables b, #tables i").count() == 0
