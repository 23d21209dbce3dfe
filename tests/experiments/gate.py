"""A term that lets a test hold a run in another process at a known place."""

import os
import time
from pathlib import Path

from cfvision.methods import Term


class Gate(Term):
    """Adds nothing. Before the second epoch it leaves its process id in $GATE/reached, and waits for $GATE/open."""

    def start_epoch(self, epoch, problem):
        folder = Path(os.environ["GATE"])
        if epoch == 1 and not (folder / "open").exists():
            (folder / str(os.getpid())).write_text(str(os.getpid()))
            (folder / str(os.getpid())).replace(folder / "reached")
            while not (folder / "open").exists():
                time.sleep(0.2)

    def forward(self, outputs, batch):
        return outputs.logits.new_zeros(())
