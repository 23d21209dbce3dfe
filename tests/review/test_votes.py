"""Votes and undos that come late, twice, or from a tab that is behind."""

import random
from collections import Counter
from dataclasses import dataclass
from itertools import count

import pytest
from PIL import Image

from cfvision.review.pairs import PairHashes

pytestmark = pytest.mark.slow


@dataclass(eq=False)
class Message:
    """A vote or undo, with the votes of its reviewer that the tab knew of. Each vote's comment is unique."""

    tab: tuple[str, int]
    path: str
    body: dict
    known: list
    deliveries: int = 0


class Simulation:
    """Reviewers with two tabs each, and a network that delays, drops and repeats both requests and replies."""

    def __init__(self, web, path, seed):
        self.web, self.path, self.random, self.serial = web, path, random.Random(seed), count()
        self.tabs = [(name, number) for name in "abcdef" for number in range(2)]
        self.views, self.awaited, self.requests, self.replies = {}, {}, [], []
        self.outcomes = Counter()
        for tab in self.tabs:
            self.reload(tab)

    def votes(self):
        """Each reviewer's stored votes, oldest first, as (fingerprint, comment)."""
        query = "SELECT name, hash, factual_hash, comment FROM votes JOIN people USING (person) ORDER BY vote"
        votes = {name: [] for name in "abcdef"}
        for name, *images, comment in self.web.store.db.execute(query):
            votes[name].append((PairHashes(*images).fingerprint, comment))
        return votes

    def reload(self, tab):
        self.awaited.pop(tab, None)
        self.views[tab] = getattr(self.web, tab[0]).state(), self.votes()[tab[0]]

    def act(self, tab):
        """Vote or undo. A tab that still awaits a reply sends its request again."""
        state, known = self.views[tab]
        if tab not in self.awaited:
            if state["last"] and (not state["tasks"] or self.random.random() < 0.35):
                path, body = "undo", dict(state["last"])
            elif state["tasks"]:
                body = {name: state["tasks"][0][name] for name in ("key", "fingerprint")}
                path, body = "vote", body | {"verdict": "correct", "comment": str(next(self.serial))}
            else:
                return self.reload(tab)
            self.awaited[tab] = Message(tab, path, body | {"revision": state["revision"]}, known)
        return self.requests.append(self.awaited[tab])

    def deliver(self, message):
        """Hand a request to the server, and check what it did against what its sender meant."""
        name, body, before = message.tab[0], message.body, self.votes()
        reply, after = getattr(self.web, name).send(message.path, body), self.votes()
        message.deliveries += 1
        assert reply.status_code in (200, 409)
        if after != before:
            assert reply.status_code == 200 and message.deliveries == 1 and before[name] == message.known
            if message.path == "vote":
                assert after == before | {name: [*message.known, (body["fingerprint"], body["comment"])]}
            else:
                assert after == before | {name: message.known[:-1]}
                task = reply.json()["tasks"][0]
                assert (task["fingerprint"], task["draft"]["comment"]) == message.known[-1]
        if reply.status_code == 200:
            assert dict(after[name]).get(body["fingerprint"]) == body.get("comment")
        self.outcomes[message.path, "refused" if reply.is_error else "done" if after != before else "repeated"] += 1
        self.replies.append((message, reply, after[name]))

    def receive(self, message, reply, known):
        if self.awaited.get(message.tab) is message:
            del self.awaited[message.tab]
            self.views[message.tab] = (reply.json(), known) if reply.is_success else self.views[message.tab]
            if reply.is_error:
                self.reload(message.tab)

    def take(self, travelling):
        """One of the messages on their way, in any order. It may be lost, or leave a copy behind."""
        if not travelling:
            return []
        message, luck = self.random.choice(travelling), self.random.random()
        if luck < 0.75:
            travelling.remove(message)
        return [message] if luck > 0.1 else []

    def step(self):
        tab, luck = self.random.choice(self.tabs), self.random.random()
        if luck < 0.25:
            self.act(tab)
        elif luck < 0.6:
            for message in self.take(self.requests):
                self.deliver(message)
        elif luck < 0.95:
            for reply in self.take(self.replies):
                self.receive(*reply)
        elif luck < 0.997:
            self.reload(tab)
        else:
            file = self.random.choice(sorted(self.path.glob("*.png")))
            red = Image.open(file).getpixel((0, 0))[0]
            Image.new("RGB", (8, 9 + next(self.serial)), (red, 0, 0)).save(file)


@pytest.mark.parametrize("seed", range(3))
def test_tabs_on_a_bad_network_change_only_what_they_name(folder, site, status, seed):
    web = site(folder)
    simulation = Simulation(web, folder, seed)
    for _ in range(1200):
        simulation.step()
    for message in simulation.requests:
        simulation.deliver(message)
    assert len(simulation.outcomes) == 6, "votes and undos were each done, repeated and refused"
    for name in "abcdef" * 2:
        getattr(web, name).finish()
    assert status(folder)["rounds"][0]["complete"] == 8


def test_undone_pairs_return_while_a_sixth_reviewer_waits(folder, site):
    web = site(folder)
    seen = [getattr(web, name).finish() for name in "bcdea"][-1]
    for _ in range(4):
        assert web.a.undo().status_code == 200
    assert web.f.tasks() == [] and web.a.state()["left"] == 4
    assert site(folder).a.finish() == seen[-4:], "a restart keeps them too"


def test_an_undo_that_cannot_bring_its_pair_back_is_refused(folder, site):
    web = site(folder)
    [number] = web.a.finish(1)
    (folder / f"factual-{number}.png").unlink()
    reply = web.a.undo()
    assert (reply.status_code, len(web.store.votes())) == (409, 1) and "replaced or withdrawn" in reply.text


def test_a_refused_vote_does_not_count_when_a_copy_arrives_later(folder, site, load, command):
    web = site(folder)
    task = web.a.tasks()[0]
    load(folder, {f"p{number}": "+++++" for number in range(8)})
    assert "no longer needs a vote" in web.a.post("vote", task, verdict="correct", revision=0).text
    command("review", "revoke", folder, "r0", "--discard-votes")
    assert web.a.post("vote", task, verdict="correct", revision=0).status_code == 409
    assert web.a.post("vote", task, verdict="correct").status_code == 200
