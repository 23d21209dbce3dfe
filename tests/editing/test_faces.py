"""Finding, declining and editing faces. The photographs are real, so most of these tests need CFVISION_DATA."""

import cmath
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw

from cfvision.editing import faces
from cfvision.editing.faces import Frame, Unsuitable, aligned_face, face_frame, person_distance
from cfvision.editing.learned.folder import perceived_sex


@pytest.fixture
def portraits(real_data):
    """Photographs of LFW in which the face looks ahead, one of each person."""
    found = []
    for folder in sorted((real_data("lfw-py") / "lfw-py" / "lfw").iterdir())[:40]:
        image = Image.open(min(folder.iterdir())).convert("RGB")
        try:
            aligned_face(image, None, 64)
            found.append(image)
        except Unsuitable:
            pass
    assert len(found) >= 30
    return found


def test_a_frame_crops_what_its_corner_and_edge_say():
    pixels = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    image = Image.fromarray(pixels)
    np.testing.assert_array_equal(Frame.central(image).crop(image, 30), pixels[:, 5:35])
    np.testing.assert_array_equal(Frame(20 + 4j, 10j).crop(image, 10), np.rot90(pixels[4:14, 10:20]))


@pytest.mark.parametrize(
    ("column", "value", "sex"),
    [
        ("Male", "1", "male"),
        ("Male", "-1", "female"),
        ("is_female", "yes", "female"),
        ("gender", "W", None),
        ("gender", "Woman", "female"),
        ("sex", "M", "male"),
        ("sex", "1", None),
    ],
)
def test_a_code_names_a_sex_only_where_its_column_does(column, value, sex):
    assert perceived_sex(column, value) == sex


def test_a_missing_model_names_the_way_out(monkeypatch, tmp_path):
    monkeypatch.setenv(faces.MODELS_VARIABLE, str(tmp_path))
    with pytest.raises(faces.NoFaceModels, match=faces.MODELS_VARIABLE):
        faces.recogniser.__wrapped__()


def test_the_frame_follows_a_face_that_is_turned_enlarged_and_moved(portraits):
    for image in portraits[:5]:
        canvas = Image.new("RGB", (900, 700))
        canvas.paste(image.resize((500, 500)).rotate(12, Image.Resampling.BICUBIC), (200, 100))
        frame, moved, turn = face_frame(image, None), face_frame(canvas, None), 2 * cmath.exp(-1j * np.radians(12))
        centre = (frame.corner + frame.edge * (0.5 + 0.5j) - (125 + 125j)) * turn + 450 + 350j
        assert abs(moved.edge / (frame.edge * turn) - 1) < 0.08
        assert abs(moved.corner + moved.edge * (0.5 + 0.5j) - centre) < 0.03 * abs(moved.edge)


def test_of_several_faces_only_one_in_the_middle_is_edited(portraits):
    canvas = Image.new("RGB", (750, 250))
    canvas.paste(portraits[0], (0, 0))
    canvas.paste(portraits[1], (500, 0))
    with pytest.raises(Unsuitable, match="several faces"):
        aligned_face(canvas, None, 64)
    canvas.paste(portraits[2], (250, 0))
    assert 250 < aligned_face(canvas, None, 64)[0].corner.real < 375


def test_threads_find_the_faces_that_one_finds(portraits):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(face_frame, portraits, [None] * 40)) == [face_frame(image, None) for image in portraits]


def test_the_recogniser_knows_a_face_in_other_light_and_no_other_face(portraits):
    upright = [face_frame(image, None).part(-0.5, -0.5, 2).crop(image, 250) for image in portraits[:3]]
    assert person_distance(upright[0], upright[0].point(lambda level: 0.7 * level), None) < 0.3
    assert min(person_distance(upright[0], other, None) for other in upright[1:]) > faces.SAME_PERSON


@pytest.mark.slow
def test_a_users_photographs_are_edited_in_the_face_alone_or_declined(portraits, tmp_path, command):
    for number, image in enumerate(portraits[:16]):
        canvas = Image.new("RGB", (420, 300), "navy")
        canvas.paste(image, (10 * number, 3 * number))
        if number == 14:
            frame, pen = face_frame(canvas, None), ImageDraw.Draw(canvas)
            for eye in frame.corner + frame.edge * np.array([0.35 + 0.36j, 0.65 + 0.36j]):
                pen.circle((eye.real, eye.imag), 0.1 * abs(frame.edge), (15, 15, 15))
        (Image.effect_noise(canvas.size, 20) if number == 15 else canvas).save(tmp_path / f"{number}.png")
    labels = {"image": [f"{number}.png" for number in range(16)], "split": ["train"] * 8 + ["test"] * 8}
    labels = pd.DataFrame(labels | {"sex": ["f", "m"] * 8, "happy": [0, 0, 1, 1] * 4})
    labels.to_csv(tmp_path / "labels.csv", index=False)
    data = "--data", "custom", "--root", tmp_path / "labels.csv", "--target", "happy", "--group"
    editor, pairs = tmp_path / "editor", tmp_path / "pairs"
    command("fit-editor", *data, "sex", "--region", "face", "--width", 4, "--steps", 2, "--out", editor)
    weights = torch.load(editor / "generator.pt")
    weights["network.exit.bias"][:4] = 0.3  # It now brightens its region.
    torch.save(weights, editor / "generator.pt")

    labels.assign(Male=labels.pop("sex").eq("m").astype(int)).to_csv(tmp_path / "labels.csv", index=False)
    report = command.json("edit", *data, "Male", "--editor", editor, "--split", "test", "--out", pairs)
    declined = [(cell["group"], cell["target"], cell["reason"].split()[0]) for cell in report["declined"]]
    assert declined == [("0", "1", "sunglasses,"), ("1", "1", "no")]
    table = pd.read_csv(pairs / "pairs.csv")
    assert table["status"].tolist() == ["ok"] * 6 + ["declined"] * 2
    for pair in table[:6].itertuples():
        photograph = Image.open(tmp_path / pair.id)
        np.testing.assert_array_equal(Image.open(pairs / pair.factual), photograph)
        frame = face_frame(photograph, None)
        for side in pair.edited, pair.placebo:
            rows, columns = np.nonzero((np.asarray(Image.open(pairs / side)) != np.asarray(photograph)).any(axis=2))
            places = (columns + 1j * rows - frame.corner) / frame.edge - (0.5 + 0.53j)
            assert abs(places.mean()) < 0.03
            assert 0.9 < np.hypot(places.real / 0.375, places.imag / 0.435).max() < 1.35
