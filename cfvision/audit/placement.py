"""Labels for a scatter plot that cover neither each other nor the points."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

DISTANCES = (8, 15, 24, 36, 50, 68, 90, 120)  # From a point to its label, in typographic points.
DIRECTIONS = 24
MARKER_RADIUS = 6
FONT_SIZE = 8.5
# What a position costs, beside its distance.
OVERLAP, LINE_THROUGH_LABEL, NEAR_OTHER_POINT = 1000, 30, 15


def label_points(
    axes: Axes, points: np.ndarray, labels: Sequence[str], colours: Sequence[str], line: np.ndarray
) -> None:
    """Give each point (shape (n, 2), data units) the nearest free label position, with a line to a distant one.

    Labels also avoid the line through the corners `line`. A point may have an empty label. The axes' size and
    limits must be final.
    """
    unit = axes.figure.dpi / 72
    centres = axes.transData.transform(points) / unit
    frame = np.array(axes.bbox.extents) / unit
    markers = np.hstack([centres - MARKER_RADIUS, centres + MARKER_RADIUS])
    corners = axes.transData.transform(line) / unit
    dots = np.linspace(corners[:-1], corners[1:], 60).reshape(-1, 2)
    taken, lines = np.empty((0, 4)), np.hstack([dots - 0.5, dots + 0.5])
    angles = np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False) + np.pi / 4
    directions = np.tile(np.column_stack([np.cos(angles), np.sin(angles)]), (len(DISTANCES), 1))
    distances = np.repeat(DISTANCES, DIRECTIONS)
    crowding = (np.linalg.norm(centres[:, None] - centres, axis=2) < 40).sum(axis=1)
    for index in np.argsort(-crowding, kind="stable"):
        if not labels[index]:
            continue
        text = axes.text(0, 0, labels[index], color=colours[index], fontsize=FONT_SIZE, ha="center", va="center")
        half = np.array(text.get_window_extent().size) / unit / 2 + 1
        anchors = centres[index] + directions * distances[:, None]
        middles = anchors + half * np.clip(2 * directions, -1, 1)
        boxes = np.hstack([middles - half, middles + half])
        paths = np.linspace(centres[index], anchors, 16, axis=1)[:, 1:]
        paths = np.concatenate([paths - 0.5, paths + 0.5], axis=2)
        others = np.delete(markers, index, axis=0)
        outside = (boxes[:, :2] < frame[:2]).any(axis=1) | (boxes[:, 2:] > frame[2:]).any(axis=1)
        cost = (
            distances
            + OVERLAP * (_hits(boxes, taken) + _hits(boxes, others) + 2 * outside)
            + LINE_THROUGH_LABEL * (_hits(paths, taken).any(axis=1) + 1.0 * (_hits(boxes, lines) > 0))
            + NEAR_OTHER_POINT * (_hits(boxes + np.array([-6, -6, 6, 6]), others) > 0)
        )
        best = cost.argmin()
        taken, lines = np.vstack([taken, boxes[best]]), np.vstack([lines, paths[best]])
        middle, anchor = axes.transData.inverted().transform(np.array([middles[best], anchors[best]]) * unit)
        text.set(position=middle, zorder=4, bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 0.4})
        if distances[best] > DISTANCES[0]:
            ends = np.transpose([points[index], anchor])
            axes.plot(*ends, color="#222222", linewidth=0.6, linestyle=":", scalex=False, scaley=False)


def _hits(boxes: np.ndarray, obstacles: np.ndarray) -> np.ndarray:
    """How many obstacles each box overlaps. The last axis of both is left, bottom, right, top."""
    boxes = boxes[..., None, :]
    overlaps = (boxes[..., :2] < obstacles[:, 2:]) & (boxes[..., 2:] > obstacles[:, :2])
    return np.asarray(overlaps.all(axis=-1).sum(axis=-1))
