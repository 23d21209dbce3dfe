"""The real server, as a process of its own on loopback."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from cfvision.review.pairs import PairHashes, PairSet
from cfvision.review.store import reading

pytestmark = pytest.mark.slow


def work(client, name, link, acknowledge):
    """Vote until no pair is left, sending some votes twice as a page does after a lost reply."""
    chance = random.Random(name)
    state = client.get(link + "next").json()
    while state["tasks"]:
        task, verdict = state["tasks"][0], chance.choice(["correct", "incorrect"])
        vote = {"key": task["key"], "fingerprint": task["fingerprint"], "revision": state["revision"]}
        for _ in range(chance.choice([1, 1, 1, 2])):
            reply = client.post(link + "vote", json=vote | {"verdict": verdict})
            assert reply.status_code == 200, reply.text
        acknowledge((name, task["fingerprint"], verdict))
        state = reply.json()


def stored(path):
    with reading(PairSet(path)) as store:
        assert store.db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        votes = store.votes().itertuples()
    return Counter(
        (vote.reviewer, PairHashes(vote.hash, vote.factual_hash).fingerprint, vote.verdict) for vote in votes
    )


def test_fifty_reviewers_at_once_lose_and_duplicate_nothing(make_folder, serve):
    path, names, acknowledged = make_folder(range(120)), [f"r{number}" for number in range(50)], []
    links = serve("serve", path, "--round1", *names).links

    def review(name):  # Threads that share a client may close each other's connections.
        with httpx.Client(timeout=120, trust_env=False, verify=False) as client:
            work(client, name, links[name], acknowledged.append)

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(review, names))
    assert stored(path) == Counter(acknowledged) and len(set(acknowledged)) == 600
    assert set(Counter(image for _, image, _ in acknowledged).values()) == {5}
    assert len({name for name, _, _ in acknowledged}) > 25


def test_acknowledged_votes_survive_kill_9(make_folder, serve):
    path, names, acknowledged, enough = make_folder(range(40)), list("abcde"), [], threading.Event()

    def acknowledge(vote):
        acknowledged.append(vote)
        if len(acknowledged) >= 60 and not enough.is_set():
            enough.set()
            server.process.kill()

    server = serve("serve", path, "--round1", *names)
    with httpx.Client(timeout=120, trust_env=False) as client, ThreadPoolExecutor(5) as pool:
        jobs = [pool.submit(work, client, name, server.links[name], acknowledge) for name in names]
        assert any([isinstance(job.exception(), httpx.TransportError) for job in jobs])  # noqa: C419 (waits for all)
        assert server.process.wait() == -9
        assert serve("serve", path, port=server.port).links == server.links
        assert set(acknowledged) <= set(stored(path))
        list(pool.map(lambda name: work(client, name, server.links[name], acknowledged.append), names))
    assert set(acknowledged) <= set(stored(path)) and stored(path).total() == 200
