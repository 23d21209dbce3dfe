"""An audit as one HTML page that loads nothing and runs nothing, in a folder with its predictions and its JSON."""

import io
from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from cfvision.audit.display import LEADING, MOST_ROWS, notes, sentence, warnings
from cfvision.audit.flags import SMALL_CELL, audit_flags, flags_of
from cfvision.audit.glossary import (
    BESIDE_CD,
    METRICS,
    cell_name,
    direction,
    figure_text,
    label,
    meaning,
    named,
    scale,
    subject,
)
from cfvision.audit.reading.predictions import Predictions
from cfvision.audit.reading.samples import Sampling
from cfvision.audit.statistics.design import cross_count
from cfvision.audit.verdict import Result, deo_sentence, edited_attribute, verdict
from cfvision.utils.files import json_text
from cfvision.utils.guard import require_replaceable, write_guarded
from cfvision.utils.tables import table_text
from cfvision.utils.terminal import log
from cfvision.utils.vocabulary import MISSING, Vocabulary

TEMPLATES = Path(__file__).with_name("templates")
HEAD = (TEMPLATES / "head.html").read_text(encoding="utf-8")
MOST_PAIRS, MOST_IN_SECTION, MOST_SECTIONS = 96, 12, 24
PICTURE_SIDE, JPEG_QUALITY = 224, 88
MOST_TILES = 2000  # With more cells, each is a dot in an image.
FULL_COLOUR = 0.3  # How far from its class's accuracy a cell has the deepest colour.
BELOW, ABOVE, NO_SAMPLES = (240, 140, 70), (110, 170, 225), (225, 225, 225)
Pictures = Callable[[str], tuple[Image.Image, Image.Image]]
"""From a sample's id to the unedited and the edited side of its pair."""
PAGE, PREDICTIONS, FIGURES = FILES = "audit.html", "predictions.csv", "audit.json"


@dataclass(frozen=True)
class Gallery:
    """What the page needs to show the pairs that flipped.

    Attributes:
        pictures: The images. Without them, the pairs are listed by their ids.
        terms: The data set's terms of use, which go with its images.
    """

    pictures: Pictures | None = None
    terms: str = ""


def audit_page(result: Result, samples: Sampling, title: str, gallery: Gallery) -> str:
    """The page for an audit.

    Args:
        result: The audit. Any `model` and `data` in it say what it is of.
        samples: The encoded predictions.
        title: The name of the model, run or file.
        gallery: The pairs' images.
    """
    shown = named(result)
    cards = _cards(shown)
    measured = [name for name in METRICS if name in result and result[name]["value"] is not None]
    beside_cd = [name for name in BESIDE_CD if name in measured]
    further = [name for name in measured if name not in cards and name not in beside_cd]
    grid = flips = None
    if isinstance(samples, Predictions):
        grid = _grid(shown, samples)
        flips = _flips(result, shown, samples, gallery) if result["pairs"] else None
    pages = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals.update(figure_text=figure_text, label=label, meaning=meaning, scale=scale, direction=direction)
    pages.filters.update(sentence=_sentence, number="{:,}".format)
    return pages.get_template("audit.html").render(
        title=title,
        result=shown,
        subject=subject(result),
        verdict=verdict(shown),
        deo_cells=deo_sentence(shown),
        edited=edited_attribute(result),
        cards=cards,
        flags=flags_of(audit_flags(result)),
        warnings=warnings(shown),
        notes=notes(shown),
        grid=grid,
        small=SMALL_CELL,
        most_rows=MOST_ROWS,
        beside_cd=beside_cd,
        further=sorted(further, key=lambda name: name not in LEADING),
        flips=flips,
        gallery=gallery,
    )


def _cards(result: Result) -> dict[str, tuple[str, str]]:
    """For each leading figure, a question, and the words that follow the figure in its answer."""
    if result["regression"]:
        return {
            "mse": ("How large are its errors?", "is the mean of their squares."),
            "prediction_gap": ("Is it fair to groups?", "is the largest gap between two groups' mean predictions."),
        }
    cards = {
        "accuracy": ("How often is it right?", "of its predictions are right."),
        "cd": ("Is it fair to individuals?", f"of its predictions change under an edit of {edited_attribute(result)}."),
        "deo": ("Is it fair to groups?", "is the largest gap between two groups in how one class is predicted."),
    }
    if filled := [cell for cell in result["cells"] if cell["n"]]:
        lowest = min(filled, key=lambda cell: (cell["accuracy"]["value"], -cell["n"]))
        text = f"of the {lowest['n']:,} samples of {cell_name(lowest)} are predicted right."
        cards["worst_group_accuracy"] = "How low does it go?", text
    return cards


def _grid(result: Result, data: Predictions) -> dict[str, Any]:
    """Every cell, coloured by how far its accuracy is from that of its whole class. Large grids become an image."""
    right, weight = data.target == data.prediction, data.design.weight
    missed, hits = cross_count(right.astype(int), data.target, 2, len(data.classes), weight)
    overall = np.divide(hits, hits + missed, out=np.full(len(hits), np.nan), where=hits + missed > 0)
    accuracy = np.array([cell["accuracy"]["value"] for cell in result["cells"]], float).reshape(data.sizes.shape)
    distance = np.nan_to_num((accuracy - overall) / FULL_COLOUR).clip(-1, 1)[..., None]
    strength = np.abs(distance) * (data.sizes >= SMALL_CELL)[..., None]
    colours = 255 + strength * (np.where(distance < 0, BELOW, ABOVE) - 255)
    colours = np.where(data.sizes[..., None] > 0, colours, NO_SAMPLES).astype(np.uint8)
    if data.sizes.size > MOST_TILES:
        return {"image": _data_address(Image.fromarray(colours), "PNG")}
    marked = [(cell["group"], cell["target"]) for cell in result["deo_cells"] if result["deo"]["value"]]
    tiles = [
        cell | {"colour": colour.tobytes().hex(), "marked": (cell["group"], cell["target"]) in marked}
        for cell, colour in zip(result["cells"], colours.reshape(-1, 3), strict=True)
    ]
    rows = [tiles[start : start + len(data.classes)] for start in range(0, len(tiles), len(data.classes))]
    return {"image": "", "classes": data.classes, "rows": rows, "overall": overall.tolist()}


def _flips(result: Result, shown: Result, data: Predictions, gallery: Gallery) -> dict[str, Any]:
    """The pairs that flipped, by cell and the group shown. Examples span each section's changes in score."""
    groups, classes = _names(result, shown, "group"), _names(result, shown, "target")
    keys = pd.DataFrame({"group": data.group, "target": data.target, "to": data.cf_group})
    keys = keys.assign(flipped=data.flipped["cf"] & ~data.undecided["cf"])[data.paired["cf"]]
    cells = keys.groupby(["group", "target", "to"])["flipped"]
    found = [(key, flips.index[flips].to_numpy(), len(flips)) for key, flips in cells if flips.any()]
    kept = sorted(found, key=lambda entry: -len(entry[1]) / entry[2])[:MOST_SECTIONS]
    most = min(MOST_IN_SECTION, MOST_PAIRS // max(1, len(kept)))
    table, frame = data.table, data.table.frame
    has_reference = frame.get("cf_reference", pd.Series("", frame.index)).fillna("") != ""

    def both_sides(name: str) -> np.ndarray:
        before = np.where(has_reference, table.numbers(f"cf_reference_{name}"), table.numbers(name))
        return np.column_stack([before, table.numbers(f"cf_{name}")])

    scores, thresholds = both_sides("score"), both_sides("threshold")
    known = Vocabulary(data.classes)

    def pair(row: int) -> dict[str, Any]:
        given = frame.iloc[row]
        sample = str(given.get("id", f"{frame.index.name} {given.name}"))
        first = known.find(given.get("cf_reference", ""))
        codes = data.prediction[row] if first == MISSING else first, known.find(given["cf_prediction"])
        if data.deferrals:
            codes = data.deferrals["cf_reference"].system[row], data.deferrals["cf_prediction"].system[row]
        images = map(_picture, gallery.pictures(sample)) if gallery.pictures else ("", "")
        sides = []
        for side, (code, image) in enumerate(zip(codes, images, strict=True)):
            figures = {"score": scores[row, side], "threshold": thresholds[row, side]}
            figures = {name: value for name, value in figures.items() if np.isfinite(value)}
            sides.append({"prediction": classes[data.classes[code]], "image": image, "figures": figures})
        return {"id": _without_folders(sample), "sides": sides}

    sections = []
    for (group, target, to), rows, pairs in kept:
        ordered = rows[np.argsort(-np.ptp(scores[rows], axis=1), kind="stable")]
        chosen = ordered[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]
        start, end = (None if code == MISSING else groups[data.groups[code]] for code in (group, to))
        names = {"group": start, "target": classes[data.classes[target]], "to": end}
        sections.append(names | {"flips": len(rows), "pairs": pairs, "examples": [pair(row) for row in chosen]})
    plain = data.score is not None and np.array_equal(data.score, table.numbers("score"))  # And no confidence.
    scored = classes[data.classes[data.score_of]] if plain and data.score_of is not None else None
    return {
        "sections": sections,
        "left_out": len(found) - len(kept),
        "scored": scored,
        "ordered": np.isfinite(scores[:, 1]).any(),
        "thresholds": np.isfinite(thresholds).any(),
    }


def _names(result: Result, shown: Result, key: str) -> dict[Any, str]:
    return {plain[key]: cell[key] for plain, cell in zip(result["cells"], shown["cells"], strict=True)}


def _without_folders(sample: str) -> str:
    """An id that is a whole path, on any system, would tell the page's readers of its author's machine."""
    path = PureWindowsPath(sample)
    return path.name if path.root or path.parts[:1] in (("..",), ("~",)) else sample


def _sentence(note: str) -> str:
    """A note that starts with a name, such as cfvision's, keeps its spelling."""
    text = note.rstrip(".")
    starts_with_word = text.partition(" ")[0].rstrip(":").isalpha() and not text.startswith("cfvision")
    return sentence(text) if starts_with_word else f"{text}."


def _picture(image: Image.Image) -> str:
    image = image.copy()
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE), Image.Resampling.LANCZOS)
    return _data_address(image, "JPEG")


def _data_address(image: Image.Image, kind: str) -> str:
    file = io.BytesIO()
    image.save(file, kind, quality=JPEG_QUALITY)
    return f"data:image/{kind.lower()};base64,{b64encode(file.getvalue()).decode()}"


def describe_data(name: str, split: str, target: str, columns: list[str], values: list[list[str]]) -> dict[str, Any]:
    """The key `data` of a result: what was measured, and the groups' columns and values, which name them."""
    return {"data": {"name": name, "split": split, "target": target, "group_columns": columns, "group_values": values}}


@dataclass(frozen=True)
class AuditFolder:
    """Where an audit is written."""

    path: Path

    def require_writable(self, *inputs: Path) -> "AuditFolder":
        """Refuse a folder in which an audit would replace one of its inputs, or a file of the user's."""
        require_replaceable(*(self.path / name for name in FILES), inputs=inputs)
        return self

    def write(
        self, result: Mapping[str, Any], data: Sampling, table: pd.DataFrame, title: str, gallery: Gallery | None = None
    ) -> None:
        """Write an audit's result, its page, and the table of predictions that `data` encodes."""
        texts = {
            PREDICTIONS: table_text(table),
            FIGURES: json_text(result),
            PAGE: audit_page(result, data, title, gallery or Gallery()),
        }
        self.require_writable()
        for name, text in texts.items():
            write_guarded(self.path / name, text)
        log.info(f"The page is {self.path / PAGE}, with the predictions and the JSON beside it.")
