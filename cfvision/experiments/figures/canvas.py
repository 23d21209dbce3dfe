"""What the figures share: panels, colours, and saving."""

import math
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cfvision.audit.plots import STYLE
from cfvision.experiments.results import Results
from cfvision.utils.files import atomic

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's.
MARKERS = "os^DvPX<"
CAPTION_POINTS, CAPTION_LETTERS_PER_INCH = 7, 18


@contextmanager
def panels(
    results: Results, path: Path, count: int, width: float, height: float, across: int = 3
) -> Iterator[tuple[Figure, list[Axes]]]:
    """A figure of `count` panels of this size in inches, which is saved on leaving."""
    across = min(count, across)
    down = math.ceil(count / across)
    with rc_context(STYLE):
        figure = Figure(figsize=(across * width, down * height + 0.3), layout="constrained")
        all_axes = [figure.add_subplot(down, across, number + 1) for number in range(count)]
        for axes in all_axes:
            axes.grid(color="#eeeeee")
            axes.set_axisbelow(True)
            axes.spines[["top", "right"]].set_visible(False)
        yield figure, all_axes
        save(figure, results, path)


def save(figure: Figure, results: Results, path: Path) -> None:
    """Write a figure above the notes on its data, since its file travels without the report."""
    letters = round(CAPTION_LETTERS_PER_INCH * figure.get_figwidth())
    caption = "\n".join(textwrap.fill(note, letters) for note in results.data_notes)
    with rc_context(STYLE), atomic(path) as partial:
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        for legend in figure.legends:  # Or it would follow the page's edge down into the caption.
            legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
        figure.text(0.01, 0, caption, va="top", fontsize=CAPTION_POINTS, color="#444444")
        figure.savefig(partial, dpi=150, bbox_inches="tight")
