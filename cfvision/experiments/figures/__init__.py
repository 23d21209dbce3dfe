"""The figures that a table lists under `figures`."""

from abc import ABC, abstractmethod
from pathlib import Path

from cfvision.audit.plots import tradeoff_figure
from cfvision.experiments.figures.canvas import save, styles
from cfvision.experiments.results import SETTING, Results


class TableFigure(ABC):
    """A plot drawn from saved results."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The file's name, without its suffix."""

    @abstractmethod
    def draw(self, results: Results, path: Path) -> None:
        """Write the figure in the format of the path's suffix, or nothing if the results lack what it shows."""


class Tradeoff(TableFigure):
    """One metric against another for each method, with the Pareto front and each method's accuracy."""

    def __init__(self, x: str = "cd", y: str = "deo") -> None:
        self.x, self.y = x, y

    @property
    def name(self) -> str:
        return f"{self.x}-vs-{self.y}"

    def draw(self, results: Results, path: Path) -> None:
        table = results.with_intervals([self.x, self.y, "accuracy"])
        if self.x in table and self.y in table and len(shown := table.dropna(subset=[self.x, self.y])):
            # A panel's other rows go too, so that it names the methods that its front has not met.
            rows = table.merge(shown[SETTING].drop_duplicates())
            save(tradeoff_figure(rows, self.x, self.y, styles(results)), results, path)
