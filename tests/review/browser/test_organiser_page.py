import numpy as np
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def test_pairs_are_browsed_with_their_images_votes_and_comments(folder, live, load, tab):
    load(folder, {"p0": "+++++", "p1": "+++-", "p2": "---++", "p6": "+++--"})
    load(folder, "id,reviewer,verdict,reason,comment\np1,Ann,incorrect,<b>ear</b>,Look at the <i>left</i> one")
    page, names = tab.page, tab.page.locator("#pairs h2")
    page.goto(live(folder).organiser.url)
    page.click("#to-pairs")
    expect(names).to_have_count(8)
    page.get_by_label("Outcome").select_option("Kept")
    expect(names).to_have_text(["p0", "p1", "p6"])
    page.locator("[name=votes]").select_option("Disputed")
    expect(names).to_have_text(["p1", "p6"])
    page.get_by_label("Cell").select_option("Male = 0, Blond_Hair = 0")
    expect(names).to_have_text(["p1"])
    expect(page.locator("#pairs li").last).to_have_text("Ann incorrect: <b>ear</b>Look at the <i>left</i> one")
    page.click("#pairs .images")
    for image in [*page.locator("#pairs img").all(), *page.locator("#large img").all()]:
        expect(image).to_have_js_property("naturalWidth", 8)
    assert page.locator("img:visible").count() == 4
    page.keyboard.press("Escape")
    page.go_back()
    page.reload()
    expect(names).to_have_text(["p1", "p6"])
    expect(page.get_by_label("Outcome")).to_have_value("kept")
    page.get_by_label("Id, reason or comment").fill("LEFT")
    expect(names).to_have_text(["p1"])


def test_it_says_when_it_is_offline_and_soon_catches_up(folder, live, load, new_tab):
    page = new_tab(speed=1).page
    page.clock.install()
    page.goto(live(folder).organiser.url)
    expect(page.locator("#headline")).to_contain_text("0 kept")
    page.context.set_offline(True)
    for _ in range(6):
        page.clock.run_for(5000)
    expect(page.locator("#alarm")).to_contain_text("The connection is lost. This page is out of date.")
    load(folder, {"p0": "+++"})
    page.context.set_offline(False)
    expect(page.locator("#headline")).to_contain_text("1 kept", timeout=10_000)
    expect(page.locator("#alarm")).to_be_hidden()


def test_a_refresh_keeps_the_selection_and_the_scroll_position(folder, live, load, new_tab):
    load(folder, f"id,reviewer,verdict,comment\np5,{'Long' * 7},correct,worth copying")
    page = new_tab(viewport={"width": 320, "height": 600}).page
    page.goto(live(folder).organiser.url)
    table = page.locator(".card", has_text="Agrees with the rest").locator(".wide")
    table.evaluate("node => node.scrollLeft = 30")
    page.locator("#headline").evaluate(
        "node => getSelection().setBaseAndExtent(node.firstChild, 2, node.firstChild, 7)"
    )
    load(folder, {"p0": "+++"})
    expect(page.locator("#headline")).to_contain_text("1 kept")
    assert (page.evaluate("String(getSelection())"), table.evaluate("node => node.scrollLeft")) == ("pairs", 30)

    page.evaluate("location.hash = 'outcome=pending'")
    page.locator("q").select_text()
    load(folder, {"p1": "+++", "p5": "+"})
    expect(page.locator("#pairs h2")).to_have_count(6)
    assert "worth copying" in page.evaluate("String(getSelection())")


def test_a_careless_reviewer_and_a_lost_image_lead_the_page(make_folder, live, load, tab):
    path, random, page = make_folder([f"p{number}" for number in range(60)]), np.random.default_rng(0), tab.page
    load(path, {f"p{n}": "+-"[n % 3 == 0] * 4 + random.choice(["+", "-"]) for n in range(59)})
    (path / "edited-59.png").unlink()
    page.goto(live(path).organiser.url)
    lost, careless = (page.locator("#steps .urgent").nth(number) for number in range(2))
    expect(careless).to_contain_text(f"cfvision review revoke {path} r4 --discard-votes")
    expect(page.locator(".flagged td").first).to_have_text("r4")
    assert page.locator(".flagged").count() == 1
    lost.get_by_text("See the pair", exact=True).click()
    expect(page.locator("#pairs h2")).to_have_text(["p59"])
    expect(page.locator(".problem")).to_contain_text("edited-59.png, is missing")
    page.go_back()
    careless.get_by_text("See the pairs").click()
    page.get_by_role("link", name="Last").first.click()
    expect(page.locator(".pager strong").first).to_have_text("59 pairs, page 3 of 3")
