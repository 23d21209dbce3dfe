"""The pages in real Chromium."""

import base64
import io
import threading
from contextlib import ExitStack

import pytest
import uvicorn
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from cfvision.review.web.server import address, listen

expect.set_options(timeout=60_000)
READ_EDIT = """() => {
    const edit = document.getElementById("edit");
    const size = {width: edit.naturalWidth, height: edit.naturalHeight};
    const canvas = Object.assign(document.createElement("canvas"), size);
    canvas.getContext("2d").drawImage(edit, 0, 0);
    return canvas.toDataURL().split(",")[1];
}"""
HURRY = """for (const name of ["setTimeout", "setInterval"]) {
    const real = window[name];
    window[name] = (work, delay) => real(work, delay / %d);
}"""


class Tab:
    """A page, with the steps that a reviewer takes in it."""

    def __init__(self, page):
        self.page = page

    def settle(self):
        """Wait until the page takes answers, and name its view."""
        self.page.wait_for_function("() => document.body.ariaBusy === 'false'")
        return self.page.get_attribute("body", "data-view")

    def press(self, *keys):
        for key in keys:
            self.settle()
            self.page.keyboard.press(key)
        return self.settle()

    def begin(self, link):
        """Open a reviewer's link, and pass the guidelines and any worked examples."""
        self.page.goto(link)
        while self.settle() in ("guide", "example"):
            self.page.keyboard.press("Enter")
        return self

    def comment(self, text):
        self.press("m")
        self.page.keyboard.type(text)
        self.page.keyboard.press("Enter")

    def shown(self):
        """The pixels of the edit on screen."""
        return Image.open(io.BytesIO(base64.b64decode(self.page.evaluate(READ_EDIT)))).convert("RGB").tobytes()

    def number(self):
        """Which pair of `make_folder` is on screen."""
        return self.shown()[0]

    def note(self):
        return self.page.inner_text("#note")


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        executable = program("chromium", "google-chrome", playwright.chromium.executable_path)
        browser = playwright.chromium.launch(executable_path=executable)
        yield browser
        browser.close()


@pytest.fixture
def new_tab(browser):
    """Open pages that must raise no error, and ask nothing of another host. Their timers run `speed` times as fast."""
    faults = []
    with ExitStack() as stack:

        def start(speed=4, **options):
            page = stack.enter_context(browser.new_context(**options)).new_page()
            page.set_default_timeout(60_000)
            page.add_init_script(HURRY % speed)
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
            ours = "http://127.0.0.1:", "blob:", "data:"
            page.on("request", lambda request: request.url.startswith(ours) or faults.append(request.url))
            return Tab(page)

        yield start
    assert not faults


@pytest.fixture
def tab(new_tab):
    return new_tab()


@pytest.fixture
def live(site):
    """A `site` that also listens on loopback. Each visitor gains a `url`."""
    with ExitStack() as stack:

        def start(path, **options):
            web, listener = site(path, **options), stack.enter_context(listen("127.0.0.1", 0))
            server = uvicorn.Server(uvicorn.Config(web.app, log_config=None, access_log=False, lifespan="off"))
            for visitor in vars(web).values():
                if hasattr(visitor, "link"):
                    visitor.url = address(listener) + visitor.link
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return web

        yield start
