"""Where the face is in a photograph, whether it can be edited, and whose it is.

Finding and recognising faces needs dlib, and two of its author's models (King, CC0).
"""

import math
import os
import threading
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

from cfvision.data.region import Ellipse, Faces
from cfvision.errors import UserError, first_line
from cfvision.utils.files import cache_folder

FACE_REGION = Ellipse(0.5, 0.53, 0.375, 0.435)
"""In the frame of a face: from the forehead to below the jaw."""
INNER_FACE = Ellipse(0.5, 0.51, 0.35, 0.43)
"""The face without its ears and hair, which is what a judge sees of it."""
LANDMARKS = np.array([0.707 + 0.348j, 0.590 + 0.355j, 0.293 + 0.348j, 0.410 + 0.355j, 0.5 + 0.582j])
"""In that frame, as x + iy: the four corners of the eyes in dlib's order, and the base of the nose."""
SEARCH_SIDES = (256, 640)  # The detector finds faces of 80 px or more, so these reach an eighth of the longer side.
SAME_PERSON = 0.6  # The distance within which dlib's recogniser was trained to put one person's faces.
DARKEST_EYES, LEAST_SYMMETRY, LEAST_LIKENESS = 0.42, 0.25, 0.1

MODELS_VARIABLE = "CFVISION_FACE_MODELS"
MODELS_URL = "https://github.com/davisking/dlib-models/raw/fd81b6308a6a73d4ce08859eb2f4b628a21e27a2"
PREDICTOR, RECOGNISER = "shape_predictor_5_face_landmarks.dat", "dlib_face_recognition_resnet_model_v1.dat"
ARCHIVE_MD5 = {PREDICTOR: "ef591cf713630226b35b11d0e1733118", RECOGNISER: "1b31cc4419cc8f1018117249b64bd683"}
_thread = threading.local()


class NoFaceModels(UserError):
    """dlib or one of its models is not at hand."""


class Unsuitable(Exception):
    """Why a photograph is not edited."""


@dataclass(frozen=True)
class Frame:
    """A square in a photograph, which may be tilted. Its point x + iy, from 0 to 1, is at `corner + edge * (x + iy)`.

    Attributes:
        corner: Its top left corner, in pixels.
        edge: The way from there to its top right corner.
    """

    corner: complex
    edge: complex

    @classmethod
    def central(cls, image: Image.Image) -> "Frame":
        """The largest square in the middle of an image."""
        side = min(image.size)
        return cls(complex(image.width - side, image.height - side) / 2, side)

    def part(self, left: float, top: float, side: float) -> "Frame":
        """A square within this one, or around it."""
        return Frame(self.corner + self.edge * complex(left, top), self.edge * side)

    def crop(self, image: Image.Image, side: int) -> Image.Image:
        """The frame's content, upright. What lies outside the photograph is grey."""
        native = max(side, round(abs(self.edge)))
        step = self.edge / native
        matrix = step.real, -step.imag, self.corner.real, step.imag, step.real, self.corner.imag
        upright = image.transform(
            (native, native), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC, fillcolor="gray"
        )
        return upright.resize((side, side), Image.Resampling.LANCZOS)


def face_frame(image: Image.Image, face: Ellipse | None) -> Frame | None:
    """The frame of a photograph's face, or of the most central one."""
    return next(iter(_face_frames(image, face)), None)


def _face_frames(image: Image.Image, face: Ellipse | None) -> list[Frame]:
    """The faces that its labels may describe: the data set's own frame, the face in the middle, or else all."""
    if isinstance(face, Faces) and face.frame:
        return [Frame.central(image).part(*face.frame)]
    detector, predict = landmark_models()
    if not hasattr(_thread, "detector"):  # A detector keeps the image that it scans, so threads cannot share one.
        _thread.detector = deepcopy(detector)
    for side in SEARCH_SIDES:
        scale = side / max(image.size)
        size = max(1, round(scale * image.width)), max(1, round(scale * image.height))
        pixels = np.asarray(image.convert("L").resize(size, Image.Resampling.BICUBIC))
        if boxes := sorted(_thread.detector(pixels), key=lambda box: abs(_point(box.center()) - complex(*size) / 2)):
            boxes = boxes[:1] if boxes[0].contains(size[0] // 2, size[1] // 2) else boxes
            points = [np.array([_point(part) for part in predict(pixels, box).parts()]) / scale for box in boxes]
            fits = [np.polyfit(LANDMARKS, found, 1) for found in points]
            return [Frame(complex(corner), complex(edge)) for edge, corner in fits]
    return []


def require_detector(face: Ellipse | None) -> None:
    """Stop before any work if these faces must be found, and cannot be."""
    if not (isinstance(face, Faces) and face.frame):
        landmark_models()


def aligned_face(image: Image.Image, face: Ellipse | None, side: int) -> tuple[Frame, Image.Image]:
    """The frame of a photograph's face, and its crop.

    Raises:
        Unsuitable: There is no face, the labels may be of another, or an edit would spoil it.
    """
    frames = _face_frames(image, face)
    if len(frames) != 1:
        raise Unsuitable("several faces, and none in the middle" if frames else "no face found")
    crop = frames[0].crop(image, side)
    grey = np.asarray(crop.convert("L").resize((64, 64), Image.Resampling.LANCZOS), float)
    if eye_brightness(grey) < DARKEST_EYES:
        raise Unsuitable("sunglasses, or eyes in shadow")
    if is_profile(grey):
        raise Unsuitable("a profile, or a covered face")
    return frames[0], crop


def eye_brightness(grey: NDArray[np.floating]) -> float:
    """How bright the better lit eye of a 64 px face is, as a share of the cheeks. So the skin's own tone cancels."""
    eyes = [float(np.quantile(grey[20:27, left : left + 9], 0.7)) for left in (18, 37)]
    return max(eyes) / max(1.0, float(np.quantile(grey[32:38, 20:44], 0.7)))


def is_profile(grey: NDArray[np.floating]) -> bool:
    """Whether a 64 px face is neither symmetric, nor dark where the eyes and the mouth belong.

    The first alone would also decline faces that are lit from one side, and the second many with dark skin.
    """
    sketch = np.zeros_like(grey)
    sketch[21:24, 18:27] = sketch[21:24, 37:46] = sketch[42:45, 25:39] = -255
    face, sketch = _features(grey), _features(sketch)
    symmetry = max(
        _correlation(part, part[:, ::-1]) for part in (face[:, 4:], face[:, 2:], face, face[:, :-2], face[:, :-4])
    )
    return symmetry < LEAST_SYMMETRY and _correlation(face, sketch) < LEAST_LIKENESS


def _features(grey: NDArray[np.floating]) -> NDArray[np.floating]:
    """The middle of a face, without its lighting and its finest detail."""
    levels = np.log(grey - grey.min() + 20)
    return np.asarray(gaussian_filter(levels, 1.5) - gaussian_filter(levels, 4))[14:52, 14:50]


def _correlation(first: NDArray[np.floating], second: NDArray[np.floating]) -> float:
    first, second = first - first.mean(), second - second.mean()
    return float((first * second).sum() / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def person_distance(original: Image.Image, edit: Image.Image, face: Ellipse | None) -> float:
    """The recogniser's distance between a photograph's face and its edit. Without a face, it is NaN."""
    frame = face_frame(original, face)
    if frame is None:
        return math.nan
    predict, recognise = landmark_models()[1], recogniser()
    box = _dlib().rectangle(52, 57, 138, 143)  # Where the detector puts its box, in the crops below.
    descriptors = []
    for image in original, edit:
        pixels = np.asarray(frame.part(-0.25, -0.25, 1.5).crop(image, 192))
        descriptors.append(np.array(recognise.compute_face_descriptor(pixels, predict(pixels, box))))
    return float(np.linalg.norm(descriptors[0] - descriptors[1]))


@cache
def landmark_models() -> tuple[Any, Any]:
    """dlib's detector and its five-point predictor."""
    return _dlib().get_frontal_face_detector(), _load(_dlib().shape_predictor, PREDICTOR)


@cache
def recogniser() -> Any:
    """dlib's face recogniser."""
    return _load(_dlib().face_recognition_model_v1, RECOGNISER)


def _point(point: Any) -> complex:
    """The centre of the pixel that dlib names."""
    return complex(point.x + 0.5, point.y + 0.5)


def _dlib() -> Any:
    try:
        import dlib
    except ImportError as error:
        raise NoFaceModels(
            f"Finding and recognising faces needs dlib ({first_line(error)}). "
            'Install it with `pip install ".[faces]"`, or from conda-forge.'
        ) from None
    return dlib


def _load(model_class: Any, name: str) -> Any:
    """A model from the user's folder or, if none is named, from its author's repository by way of the cache."""
    from filelock import FileLock
    from torchvision.datasets.utils import download_and_extract_archive

    chosen = os.environ.get(MODELS_VARIABLE)
    path = Path(chosen or cache_folder() / "faces").expanduser() / name
    try:
        if not chosen:
            with FileLock(cache_folder() / "faces.lock"):
                if not path.exists():
                    download_and_extract_archive(f"{MODELS_URL}/{name}.bz2", path.parent, md5=ARCHIVE_MD5[name])
        return model_class(str(path))
    except (OSError, RuntimeError) as error:
        raise NoFaceModels(
            f"Cannot load the face model {path}: {first_line(error)}. Download {MODELS_URL}/{name}.bz2, unpack it, "
            f"and name its folder in the variable {MODELS_VARIABLE}."
        ) from None
