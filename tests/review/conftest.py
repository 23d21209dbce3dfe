import io
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from cfvision.errors import UserError
from cfvision.review.pairs import PairSet
from cfvision.review.store import reading, writing
from cfvision.review.votes_file import import_votes
from cfvision.review.web import links
from cfvision.review.web.server import create_app
from cfvision.review.web.task_queue import TaskQueue


@pytest.fixture
def make_folder(tmp_path):
    """A hand-made pair folder. Pair n's edit is a square of the colour (n, 1, 0), and its original (n, 0, 0)."""

    def make(ids, info=None, name="pairs", **columns):
        path = tmp_path / name
        path.mkdir()
        table = pd.DataFrame({"id": ids, "status": "ok"})
        for green, side in enumerate(("factual", "edited")):
            table[side] = [f"{side}-{number}.png" for number in range(len(ids))]
            for number, file in enumerate(table[side]):
                Image.new("RGB", (8, 8), (number, green, 0)).save(path / file)
        table.assign(**columns).dropna(axis=1).to_csv(path / "pairs.csv", index=False)
        if info:
            (path / "pairs.json").write_text(json.dumps({"format": 1, "role": "cf"} | info))
        return path

    return make


@pytest.fixture
def folder(make_folder):
    """Eight pairs, p0 to p7, two in each cell of Male × Blond_Hair."""
    info = {"attribute": "Male", "group": "Male", "target": "Blond_Hair", "terms": "For <b>research</b> only."}
    cells = {"group": [0, 0, 0, 0, 1, 1, 1, 1], "target": [0, 0, 1, 1] * 2, "value": [1] * 4 + [0] * 4}
    return make_folder([f"p{number}" for number in range(8)], info, split="test", **cells)


@pytest.fixture
def votes_file(tmp_path):
    """Save a file's text, or votes written as {id: "++-"} with a sign for each of the reviewers r0, r1, ..."""

    def save(votes):
        if isinstance(votes, dict):
            words = {"+": "correct", "-": "incorrect"}
            rows = [f"{pair},r{n},{words[sign]}" for pair, signs in votes.items() for n, sign in enumerate(signs)]
            votes = "\n".join(["id,reviewer,verdict", *rows])
        (tmp_path / "votes.csv").write_text(votes, encoding="utf-8", newline="")
        return tmp_path / "votes.csv"

    return save


@pytest.fixture
def load(command, votes_file):
    return lambda path, votes, *more: command("review", "import", path, votes_file(votes), *more)


@pytest.fixture
def refused(votes_file):
    """The whole message of an import that must fail."""

    def message(path, votes, questionnaire=None):
        with pytest.raises(UserError) as caught:
            import_votes(PairSet(path), votes_file(votes), questionnaire and str(questionnaire))
        return str(caught.value)

    return message


@pytest.fixture
def status(command):
    return lambda path: command.json("review", "status", path)


@pytest.fixture
def serve():
    """Start `cfvision review ...` as a process of its own, and read its links by name."""
    with ExitStack() as stack:

        def start(*words, port=0):
            program = [sys.executable, "-m", "cfvision", "review", *map(str, words), "--port", str(port)]
            process = subprocess.Popen(program, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            printed = ""
            while "Serving" not in printed:
                line = process.stdout.readline()
                assert line, printed
                printed += line
            found = dict(re.findall(r"^(\S+) .*?(http://\S+)", printed, re.MULTILINE))
            port = int(re.match(r"http://127\.0\.0\.1:(\d+)/", found["organiser"])[1])
            return SimpleNamespace(process=process, links=found, port=port)

        yield start


@pytest.fixture(scope="session")
def program():
    """The first of these programs that is installed. Without one, a test is skipped unless tools are required."""

    def find(*names):
        if path := next(filter(None, map(shutil.which, names)), None):
            return path
        stop = pytest.fail if os.environ.get("CFVISION_REQUIRE_TOOLS") == "1" else pytest.skip
        return stop(f"{names[0]} is not installed")

    return find


class Visitor:
    """Someone who asks the server directly, as an up-to-date page would."""

    def __init__(self, client, link):
        self.client, self.link = client, link

    def get(self, path="", **query):
        return self.client.get(self.link + path, params=query or None)

    def state(self):
        return self.get("next").json()

    def tasks(self):
        return self.state()["tasks"]

    def send(self, path, body):
        return self.client.post(self.link + path, json=body)

    def post(self, path, task, **more):
        named = {"key": task["key"], "fingerprint": task["fingerprint"], "revision": self.state()["revision"]}
        return self.send(path, named | more)

    def undo(self):
        return self.post("undo", self.state()["last"])

    def image(self, task, side="edited"):
        return self.get(f"image/{task['key']}/{task['fingerprint']}/{side}")

    def number(self, task):
        return Image.open(io.BytesIO(self.image(task).content)).getpixel((0, 0))[0]

    def finish(self, most=None):
        """Call every pair correct, or the first few, and return their numbers in the order shown."""
        seen = []
        while len(seen) != most and (tasks := self.tasks()):
            seen.append(self.number(tasks[0]))
            assert self.post("vote", tasks[0], verdict="correct").status_code == 200
        return seen


@pytest.fixture
def site():
    """Start a review within this process, with the reviewers a to f in round 1 and z in round 2."""
    with ExitStack() as stack:

        def start(path, first="abcdef", splits=()):
            pairs = PairSet(path)
            with writing(pairs) as store:
                links.invite_panels(store, first, "z")
                store.remember("address", "http://testserver")
            store = stack.enter_context(reading(pairs))
            store.db.execute("PRAGMA synchronous = OFF")  # test_durability.py has the real setting.
            app = create_app(TaskQueue(pairs, store, splits))
            client, key = stack.enter_context(TestClient(app)), links.read_key(path)
            people = {person.name: Visitor(client, links.link(key, person)) for person in store.people()}
            return SimpleNamespace(**people, app=app, client=client, store=store, visitor=partial(Visitor, client))

        yield start
