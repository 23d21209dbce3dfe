"""A small pair folder of drawn portraits, some spoiled on purpose, for trying a review."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import pandas as pd
from PIL import Image, ImageFilter

from cfvision.data.datasets.portraits import NATIVE_SIDE, Drawn, Look, draw
from cfvision.data.loading import data_preset, load_manifest
from cfvision.data.pairs.folder import FORMAT, INFO, TABLE
from cfvision.errors import UserError
from cfvision.review.attach import attach_data
from cfvision.review.pairs import PairSet
from cfvision.review.questionnaire import load_questionnaire
from cfvision.review.store import MODEL, Vote, has_review, writing
from cfvision.utils.files import atomic, file_hash, read_versioned, write_json
from cfvision.utils.guard import require_vacant
from cfvision.utils.tables import write_table

FAULTS = ("", "", "unchanged", "", "", "hair", "", "", "smile", "", "", "smeared")
EDITOR = "drawn by cfvision, with a fault injected into every third edit"
ANSWER_KEY = "answer key"


def draw_pairs(out: Path, count: int) -> None:
    """Write test images of `portraits` as a pair folder. Its `fault` column says what spoils each edit."""
    manifest = load_manifest(data_preset("portraits"), None)
    drawn, schema = cast(Drawn, manifest.inputs), manifest.schema
    plain = drawn.looks["smile"] * (2 * manifest.frame["target"] - 1) > 0.4  # The mouth plainly fits its label.
    rows = manifest.frame.index[plain & (manifest.frame["split"] == "test")]
    if not 1 <= count <= len(rows):
        raise UserError(f"--pairs is {count}, and must be from 1 to {len(rows):,}.")
    about = {"format": FORMAT, "role": "cf", "attribute": "sex", "data": manifest.name, "terms": manifest.terms_of_use}
    write_json(out / INFO, about | {"target": schema.target, "group": "sex", "recipe": {"editor": EDITOR}})
    records = []
    for number, row in enumerate(rows[:count]):
        sample, fault = manifest.frame.iloc[row], FAULTS[number % len(FAULTS)]
        look = Look(*drawn.numbers[row].tolist())
        files = {side: f"{side}/{sample['id']}.png" for side in ("factual", "edited")}
        for side, image in (("factual", draw(look, NATIVE_SIDE)), ("edited", _edit(look, fault))):
            with atomic(out / files[side]) as partial:
                image.save(partial)
        cell = {"split": "test", "group": schema.groups[sample["group"]], "target": schema.classes[sample["target"]]}
        edit = {"value": "female" if look.male else "male", "hash": file_hash(out / files["edited"]), "fault": fault}
        records.append({"id": sample["id"], "status": "ok"} | files | cell | edit)
    write_table(out / TABLE, pd.DataFrame(records))
    attach_data(out, manifest)


def _edit(look: Look, fault: str) -> Image.Image:
    changes: dict[str, dict[str, float]] = {
        "unchanged": {"male": look.male},
        "hair": {"long_hair": not look.long_hair},
        "smile": {"smile": -0.9 if look.smile > 0 else 0.9},
    }
    image = draw(replace(replace(look, male=not look.male), **changes.get(fault, {})), NATIVE_SIDE)
    if fault == "smeared":
        image.paste(image.crop((70, 90, 140, 190)).rotate(25, fillcolor="gray").filter(ImageFilter.BLUR), (84, 96))
    return image


def start_demo(out: Path, count: int, panel: int) -> PairSet:
    """Make the folder, or carry on with an earlier demo's. The injected faults are stored as model-labelled votes."""
    if not 1 <= panel <= 99:
        raise UserError(f"--panel is {panel}, and must be from 1 to 99.")
    ours = (out / INFO).is_file() and read_versioned(out / INFO, FORMAT).get("recipe") == {"editor": EDITOR}
    if not ours:
        require_vacant(out)
    if not (out / TABLE).exists():
        draw_pairs(out, count)
    pairs = PairSet(out)
    if not has_review(pairs):
        asked = load_questionnaire("portraits", pairs.info).model_dump()
        asked["filtering"] |= {"reviewers": panel, "keep": panel // 2 + 1}
        asked["reliability"] |= {"reviewers": panel}
        with writing(pairs, "portraits") as store:
            store.adopt(store.questionnaire().model_validate(asked))
            key = store.enrol(ANSWER_KEY, 1, MODEL).person
            for pair_id, fault in pairs.table["fault"].items():
                if images := pairs.images(pair_id):
                    store.add([Vote(pair_id, *images, key, "incorrect" if fault else "correct")])
    return pairs
