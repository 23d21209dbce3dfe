import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

PRESS_TWICE = """async ([key, gap]) => {
    const press = () => document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    const before = document.getElementById("edit").src;
    press();
    while (document.getElementById("edit").src === before || document.body.classList.contains("working")) {
        await new Promise((resolve) => setTimeout(resolve));
    }
    await new Promise((resolve) => setTimeout(resolve, gap));
    press();
}"""
PRESS_SOON_AFTER = """async (keys) => {
    for (const key of keys) {
        document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
        await new Promise((resolve) => setTimeout(resolve, 250));
    }
}"""
COVERED = """(selector) => [...document.querySelectorAll(selector)].filter((node) => {
    const box = node.getBoundingClientRect();
    const holds = (y) => node.contains(document.elementFromPoint(box.left + box.width / 2, y));
    return !(holds(box.top + 2) && holds(box.bottom - 2) && box.right <= innerWidth);
}).map((node) => node.outerHTML)"""


def cast(web, *columns):
    return web.store.votes()[list(columns)].to_numpy().tolist()


@pytest.fixture
def second_round(folder, live, load):
    """Round 2 has two pairs, with four questions about each, and z has seen the worked examples."""
    (folder / "labels.csv").write_text("id,Gray_Hair,Smiling\n" + "".join(f"p{n},0,1\n" for n in range(8)))
    load(folder, {"p0": "+++", "p1": "+++"})
    web = live(folder)
    web.z.send("prepared", {})
    return web


def test_a_doubled_key_gives_one_answer(second_round, new_tab):
    web = second_round
    tab = new_tab(speed=1).begin(web.a.url)
    for done, gap in enumerate((0, 250), 1):
        tab.page.evaluate(PRESS_TWICE, ["c", gap])
        tab.settle()
        assert web.a.state()["done"] == done
    tab.begin(web.z.url).press("1", "1", "1")
    tab.page.evaluate(PRESS_TWICE, ["1", 120])
    tab.settle()
    assert web.z.state()["done"] == 1 and tab.page.locator("#form [aria-pressed=true]").count() == 0


def test_undone_pairs_come_back_though_others_have_filled_them(folder, live, load, tab):
    web, seen = live(folder), []
    tab.begin(web.a.url)
    for _ in range(4):
        seen.append(tab.number())
        tab.press("c")
    load(folder, {f"p{number}": "+++++" for number in range(8)})
    for number in reversed(seen):
        assert tab.press("u") == "task" and tab.number() == number
    tab.press(*"xxxx")
    assert cast(web, "reviewer", "id", "verdict")[40:] == [["a", f"p{number}", "incorrect"] for number in seen]


def test_a_tab_that_is_behind_says_so_and_changes_nothing(folder, live, new_tab):
    web = live(folder)
    one, other = new_tab().begin(web.a.url), new_tab().begin(web.a.url)
    one.press("1")
    other.comment("blurred ear")
    other.press("2")
    assert other.note().startswith("Not saved. You had already answered") and "blurred ear" in other.note()
    assert cast(web, "reason", "comment") == [["No listed trait changes", ""]]

    other.press("c")
    latest = web.a.finish(4)[-1]
    other.press("u")
    assert other.note().startswith("Not undone. This page was out of date") and web.a.state()["done"] == 6
    other.press("u")
    assert other.number() == latest and web.a.state()["done"] == 5

    one.comment("kept for later")
    number = one.number()
    one.press("c")
    assert one.note().startswith("Not saved") and "kept for later" in one.note()
    assert cast(web, "id").count([f"p{number}"]) == 1


def test_a_stalled_undo_cannot_take_a_later_vote(folder, live, tab):
    web, stalled = live(folder), []
    tab.page.route("**/undo", lambda route: stalled.append(route.request.post_data_json), times=1)
    tab.begin(web.a.url).press("c")
    tab.press("u", "x")
    assert tab.note() == "The previous pair is saved as incorrect."
    assert web.a.send("undo", stalled[0]).status_code == 409 and cast(web, "verdict") == [["incorrect"]]


def test_nothing_entered_is_lost(second_round, tab, folder, command):
    web, page = second_round, tab.page

    def entered():
        return page.input_value("#comment"), page.locator("#form [aria-pressed=true]").all_text_contents()

    tab.begin(web.z.url).comment("first")
    tab.press("2", "1")
    for detour in (["g", "Enter"], ["g", "e", "Enter", "g", "Enter", "q"]):
        assert tab.press(*detour) == "task" and entered() == ("first", ["2 male", "1 yes"])
    page.reload()
    assert tab.settle() == "task" and entered() == ("first", ["2 male", "1 yes"])

    number = tab.number()
    tab.press("2", "2")
    tab.comment("second")
    command("review", "revoke", folder, "r0", "--discard-votes")  # Round 1 no longer keeps either pair.
    tab.press("u")
    assert tab.number() == number and entered() == ("first", ["2 male", "1 yes", "2 no", "2 no"])
    assert tab.press("1", "Enter") == "wait"
    answers = '{"blond_hair": "yes", "gray_hair": "no", "sex": "female", "smiling": "no"}'
    assert cast(web, "id", "answers", "comment")[-1] == [f"p{number}", answers, "first"]
    web.a.finish()
    expect(page.locator("#comment")).to_have_value("second")


def test_a_slow_line_brings_the_pair_on_screen_first(make_folder, live, tab):
    """At four times the speed, this is 750 kbit/s, and a pair takes twice as long as the page waits for a byte."""
    path, page, asked = make_folder(list("abc")), tab.page, []
    for file in path.glob("*.png"):
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (512, 512, 3), np.uint8)).save(file)
    page.goto(live(path).a.url)
    tab.settle()
    network = page.context.new_cdp_session(page)
    network.send("Network.enable")
    line = {"offline": False, "latency": 0, "downloadThroughput": 4 * 750_000 / 8, "uploadThroughput": -1}
    network.send("Network.emulateNetworkConditions", line)
    page.on("request", lambda request: "/image/" in request.url and asked.append(request.url))
    page.keyboard.press("Enter")
    expect(page.locator("#rest-title")).to_have_text("Loading the pair…")
    page.wait_for_timeout(1500)
    assert len(asked) == 2
    assert tab.settle() == "task" and len(asked) == len(set(asked)) <= 4, "none timed out, and one more pair is loading"
    tab.page.keyboard.press("c")
    expect(page.locator("#count")).to_have_text("1 done, 2 left")


def test_faces_question_and_answers_are_in_view_on_any_screen(second_round, new_tab):
    web, tab = second_round, new_tab(has_touch=True, is_mobile=True, viewport={"width": 390, "height": 720})
    page = tab.page
    page.goto(web.a.url)
    page.get_by_text("Continue").tap()
    for link, wanted in ((None, "#form h2, .traits, .choices button"), (web.z.url, ".question.current")):
        if link:
            tab.begin(link)
        for width, height in ((390, 720), (375, 553), (667, 331), (844, 340), (1280, 620)):
            page.set_viewport_size({"width": width, "height": height})
            for keys in ("1", "1", "1", "uuu") if link else ("",):
                assert tab.press(*keys) == "task"
                assert page.evaluate(COVERED, f".frame, #tools button, {wanted}") == [], (width, height)
            assert page.locator(".frame").first.bounding_box()["width"] > 150


def test_round_two_waits_for_round_one_and_then_says_that_it_is_finished(second_round, tab, load, folder):
    tab.begin(second_round.z.url).press(*"1111", *"1111")
    expect(tab.page.locator("#rest-title")).to_have_text("Waiting for round 1")
    load(folder, {f"p{number}": "---" for number in range(2, 8)})
    expect(tab.page.locator("#rest-title")).to_have_text("You have finished")


def test_a_zoomed_image_follows_the_finger(folder, live, new_tab):
    tab = new_tab(has_touch=True).begin(live(folder).a.url)
    screen, frame = tab.page.context.new_cdp_session(tab.page), tab.page.locator(".frame").last.bounding_box()
    x, y = frame["x"] + 100, frame["y"] + 100
    for _ in ("2×", "4×"):
        tab.press("z")
        before = [tab.page.locator(image).bounding_box() for image in ("#original", "#edit")]
        for kind, points in (("Start", [(x, y)]), ("Move", [(x + 40, y - 30)]), ("End", [])):
            touches = [{"x": point[0], "y": point[1]} for point in points]
            screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})
        for image, old in zip(("#original", "#edit"), before, strict=True):
            new = tab.page.locator(image).bounding_box()
            assert (new["x"] - old["x"], new["y"] - old["y"]) == pytest.approx((40, -30), abs=1)


@pytest.mark.parametrize("status", [200, 403, 502])
def test_a_proxys_own_page_is_neither_shown_nor_taken_for_the_server(folder, live, tab, status):
    web = live(folder)
    tab.page.route("**/vote", lambda route: route.fulfill(status=status, body="<html><h1>Gateway</h1></html>"))
    tab.begin(web.a.url)
    tab.page.keyboard.press("c")
    cause = f"The server cannot be reached: a proxy answered with status {status}."
    expect(tab.page.locator("#alarm")).to_have_text(f"{cause} Your last vote is NOT saved yet. Trying again…")
    tab.page.unroute("**/vote")
    tab.settle()
    assert cast(web, "verdict") == [["correct"]] and tab.page.is_hidden("#alarm")


def test_typing_a_comment_never_votes(make_folder, live, tab):
    web, page, held = live(make_folder(list("ab"))), tab.page, []
    page.route("**/vote", lambda route: held.append(route), times=1)
    tab.begin(web.a.url)
    page.keyboard.type("cmblurred ")
    expect(page.locator("#keys-off")).to_be_visible()
    held[0].continue_()
    tab.press(*"cux1", "Backspace")
    assert cast(web, "verdict") == [["correct"]] and page.input_value("#comment") == ""
    assert tab.press("Escape", "x") == "wait"
    assert tab.press(*"mugly", "Backspace", "Enter") == "wait"
    assert cast(web, "verdict") == [["correct"], ["incorrect"]]


def test_a_doubled_digit_or_undo_counts_once(second_round, new_tab):
    web, tab = second_round, new_tab(speed=1)
    tab.begin(web.z.url).page.evaluate(PRESS_SOON_AFTER, ["2", "2"])
    tab.settle()
    assert tab.page.locator("#form [aria-pressed=true]").all_text_contents() == ["2 male"]
    tab.begin(web.a.url).press("c", "c")
    tab.page.evaluate(PRESS_SOON_AFTER, ["u", "Backspace"])
    tab.settle()
    assert web.a.state()["done"] == 1
