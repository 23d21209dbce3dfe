"""Time the review server on loopback, in a large set whose first part is already reviewed.

    python scripts/benchmark_review.py [--pairs 100000] [--reviewed 20000] [--reviewers 1 50] [--folder DIR]

"Next pair" runs from sending a vote to receiving the following pairs, so it includes syncing the vote to disk. "With
images" adds fetching both images of the one new pair, which the page does in the background. A lone reviewer votes
without a pause; in a crowd each waits 1 to 5 seconds. The ids share 64 drawn pairs of 256 px, through hard links.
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
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pandas as pd

from cfvision.review.demo import draw_pairs
from cfvision.review.order import Order
from cfvision.review.pairs import PairSet
from cfvision.review.store import Vote, writing
from cfvision.utils.csvio import write_table
from cfvision.utils.terminal import print_table

DRAWN = 64


def make_folder(path: Path, size: int, reviewed: int) -> None:
    """Write the pairs, with five scripted votes on each of the first to be served."""
    draw_pairs(path, DRAWN)
    drawn = PairSet(path).table
    (path / "labels.csv").unlink()
    table = drawn.iloc[np.arange(size) % DRAWN].set_axis(pd.Index(map(str, range(size)), name="id"))
    for pair_id, name in table["edited"].items():
        (path / "edited" / f"{pair_id}.png").hardlink_to(path / name)
    write_table(path / "pairs.csv", table.assign(edited="edited/" + table.index + ".png").reset_index())
    pairs, hashes = PairSet(path), table["hash"].to_dict()
    with writing(pairs) as store:
        done = Order(pairs, store.setting("salt")).ids[:reviewed]
        panel = [store.enrol(f"earlier-{number}", 1).person for number in range(5)]
        store.add(Vote(i, hashes[i], person, random.choice(["correct", "incorrect"])) for i in done for person in panel)


def review(link: str, votes: int, pause: bool) -> list[tuple[float, float]]:
    """Vote as the page does, and return the seconds to each next pair, without and with its images."""
    url, seconds, loaded = urlsplit(link), [], set()
    connection = http.client.HTTPConnection(url.netloc)

    def ask(path: str, body: Any = None) -> bytes:
        connection.request("POST" if body else "GET", url.path + path, body and json.dumps(body).encode())
        reply = connection.getresponse()
        if reply.status != 200:
            raise RuntimeError(f"{path}: {reply.status} {reply.read()!r}")
        return reply.read()

    tasks = json.loads(ask("next"))["tasks"]
    loaded.update(task["key"] for task in tasks)
    for _ in range(votes):
        time.sleep(pause * random.uniform(1, 5))
        start = time.perf_counter()
        tasks = json.loads(ask("vote", {"key": tasks[0]["key"], "hash": tasks[0]["hash"], "verdict": "correct"}))[
            "tasks"
        ]
        answered = time.perf_counter()
        for task in (task for task in tasks if task["key"] not in loaded):
            loaded.add(task["key"])
            for side in ("factual", "edited"):
                ask(f"image/{task['key']}/{task['hash']}/{side}")
        seconds.append((answered - start, time.perf_counter() - start))
    return seconds


def measure(links: list[str], votes: int) -> list[object]:
    """One row of the table."""
    with ThreadPoolExecutor(len(links)) as pool:
        times = np.concatenate(list(pool.map(lambda link: review(link, votes // len(links), len(links) > 1), links)))
    return [len(links), len(times), *(f"{1000 * t:.1f}" for t in np.percentile(times, [50, 95], axis=0).T.ravel())]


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
                links: list[str] = []
                for line in server.stdout or ():
                    links += re.findall(r"^r\d+ .*(http\S+)", line)
                    if len(links) == len(names):
                        break
                started = time.perf_counter() - start
                rows = [measure(links[:count], args.votes) for count in args.reviewers]
                start = time.perf_counter()
                subprocess.run([*command[:4], "status", scratch], stdout=subprocess.DEVNULL, check=True)
            finally:
                server.terminate()
        print(f"The server started in {started:.1f} s, and `review status` took {time.perf_counter() - start:.1f} s.")
    header = ["reviewers", "votes", "next pair: median", "95%", "with images: median", "95%"]
    print_table(header, rows, f"Milliseconds, in {args.pairs:,} pairs of which {args.reviewed:,} have five votes", 0)


if __name__ == "__main__":
    main()
