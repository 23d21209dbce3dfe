"""Time the review server on loopback, in a large set whose first part is already reviewed.

    python scripts/benchmark_review.py [--pairs 100000] [--reviewed 20000] [--reviewers 1 50] [--folder DIR]

"Next pair" runs from sending a vote to receiving the following pairs, so it includes syncing the vote to disk. "With
images" adds fetching both images of the one new pair, which the page does in the background. A lone reviewer votes
without a pause; in a crowd each waits 1 to 5 seconds. The organiser then browses pages of 24 pairs, and fetches their
48 thumbnails one by one. The ids share 64 drawn pairs of 256 px, through hard links.
"""

import argparse
import http.client
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import numpy as np
import pandas as pd

from cfvision.review.demo import draw_pairs
from cfvision.review.pairs import PairSet
from cfvision.review.store import Vote, writing
from cfvision.review.web.task_queue import Order
from cfvision.utils.tables import write_table
from cfvision.utils.terminal import print_table

DRAWN = 64
ANSWERS = [{"verdict": "correct"}] * 6 + [{"verdict": "incorrect"}] * 3 + [{"verdict": "incorrect", "comment": "hair"}]


def make_folder(path: Path, size: int, reviewed: int) -> None:
    """Write the pairs, with five scripted votes on each of the first to be served."""
    draw_pairs(path, DRAWN)
    drawn = PairSet(path).table
    (path / "labels.csv").unlink()
    table = drawn.iloc[np.arange(size) % DRAWN].set_axis(pd.Index(map(str, range(size)), name="id"))
    for pair_id, name in table["edited"].items():
        (path / "edited" / f"{pair_id}.png").hardlink_to(path / name)
    write_table(path / "pairs.csv", table.assign(edited="edited/" + table.index + ".png").reset_index())
    pairs = PairSet(path)
    with writing(pairs) as store:
        done = Order(pairs, store.setting("salt")).ids[:reviewed]
        panel = [store.enrol(f"earlier-{number}", 1).person for number in range(5)]
        for pair_id in done:
            images = pairs.images(pair_id)
            store.add(Vote(pair_id, *images, person, **random.choice(ANSWERS)) for person in panel)


def connect(link: str) -> Callable[..., bytes]:
    """A function that asks for a path under this link, and posts a body if it is given one."""
    url = urlsplit(link)
    connection = http.client.HTTPConnection(url.netloc)

    def ask(path: str, body: Any = None) -> bytes:
        connection.request("POST" if body else "GET", url.path + path, body and json.dumps(body).encode())
        reply = connection.getresponse()
        if reply.status != 200:
            raise RuntimeError(f"{path}: {reply.status} {reply.read()!r}")
        return reply.read()

    return ask


def review(link: str, votes: int, pause: bool) -> list[tuple[float, float]]:
    """Vote as the page does, and return the seconds to each next pair, without and with its images."""
    ask, seconds = connect(link), []
    state = json.loads(ask("next"))
    loaded = {task["key"] for task in state["tasks"]}
    for _ in range(votes):
        time.sleep(pause * random.uniform(1, 5))
        start, vote = time.perf_counter(), {name: state["tasks"][0][name] for name in ("key", "fingerprint")}
        state = json.loads(ask("vote", vote | {"revision": state["revision"], "verdict": "correct"}))
        answered = time.perf_counter()
        for task in (task for task in state["tasks"] if task["key"] not in loaded):
            loaded.add(task["key"])
            for side in ("factual", "edited"):
                ask(f"image/{task['key']}/{task['fingerprint']}/{side}")
        seconds.append((answered - start, time.perf_counter() - start))
    return seconds


def percentiles(seconds: Any) -> list[str]:
    """The median and the 95th percentile of each column, in milliseconds."""
    return [f"{1000 * t:.1f}" for t in np.percentile(seconds, [50, 95], axis=0).T.ravel()]


def measure(links: list[str], votes: int) -> list[object]:
    """One row of the reviewers' table."""
    with ThreadPoolExecutor(len(links)) as pool:
        times = np.concatenate(list(pool.map(lambda link: review(link, votes // len(links), len(links) > 1), links)))
    return [len(links), len(times), *percentiles(times)]


def first_figures(link: str) -> dict[str, Any]:
    """Wait for the organiser's overview."""
    ask = connect(link)
    while not (status := json.loads(ask("status"))):
        pass  # Each request waits a few seconds for it.
    return status


def browse(link: str, cell: str) -> list[list[object]]:
    """The organiser's table: twenty pages of each selection, without and with their thumbnails."""
    ask, rows = connect(link), []
    selections = {
        "all": {},
        "kept, in one cell": {"outcome": "kept", "cell": cell},
        "disputed": {"votes": "disputed"},
        "one reviewer's": {"reviewer": "earlier-0"},
        "search in comments": {"search": "hair"},
    }
    for name, filters in selections.items():
        seconds, found = [], {"pages": 1}
        for _ in range(20):
            start = time.perf_counter()
            found = json.loads(ask("pairs?" + urlencode(filters | {"page": random.randint(1, found["pages"])})))
            listed = time.perf_counter()
            for pair, side in product(found["pairs"], ("factual", "edited")):
                ask(f"image/{side}?small=true&id={pair['id']}")
            seconds.append((listed - start, time.perf_counter() - start))
        rows.append([name, f"{found['total']:,}", *percentiles(seconds)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=100_000)
    parser.add_argument("--reviewed", type=int, default=20_000)
    parser.add_argument("--reviewers", type=int, nargs="+", default=[1, 50])
    parser.add_argument("--votes", type=int, default=400, help="for each row")
    parser.add_argument("--folder", type=Path, help="where to work, to time another file system")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        make_folder(Path(scratch), args.pairs, args.reviewed)
        names, start = [f"r{number}" for number in range(max(args.reviewers))], time.perf_counter()
        command = [sys.executable, "-m", "cfvision", "review", "serve", scratch, "--port", "0", "--round1", *names]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                links: dict[str, str] = {}
                for line in server.stdout or ():
                    links.update(re.findall(r"^(r\d+|organiser) .*(http\S+)", line))
                    if len(links) > len(names):
                        break
                print(f"The server started in {time.perf_counter() - start:.1f} s.")
                crowds = [[links[name] for name in names[:count]] for count in args.reviewers]
                voting = [measure(crowd, args.votes) for crowd in crowds]
                start = time.perf_counter()
                cell = first_figures(links["organiser"])["choices"]["cell"][0][0]
                print(f"The organiser's first figures took {time.perf_counter() - start:.1f} s.")
                browsing = browse(links["organiser"], cell)
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(first_figures, links["organiser"])  # This starts the next summing up.
                    during = measure(crowds[-1], args.votes // 2)
                voting.append([f"{during[0]}, while the figures are renewed", *during[1:]])
            finally:
                server.terminate()
        start = time.perf_counter()
        subprocess.run([*command[:4], "status", scratch], stdout=subprocess.DEVNULL, check=True)
        print(f"`review status` took {time.perf_counter() - start:.1f} s.")
    title = f"Milliseconds, in {args.pairs:,} pairs of which {args.reviewed:,} have five votes"
    print_table(["reviewers", "votes", "next pair: median", "95%", "with images: median", "95%"], voting, title)
    print_table(["selection", "pairs", "a page: median", "95%", "with images: median", "95%"], browsing, "Browsing")


if __name__ == "__main__":
    main()
