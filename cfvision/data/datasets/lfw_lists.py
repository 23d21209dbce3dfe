"""LFW's attribute and split files."""

import re
from pathlib import Path

import pandas as pd

from cfvision.errors import UserError
from cfvision.utils.numbers import read_numbers
from cfvision.utils.tables import parse_sheet, read_table_text


def read_attributes(path: Path) -> pd.DataFrame:
    """`id` (as `First_Last_0001`), `person`, and each attribute as "0" or "1".

    Columbia's file holds classifier scores, where above zero means present, and its header opens with a lone `#`.
    """
    text = re.sub(r"^#[\t,;]", "", read_table_text(path), flags=re.MULTILINE)
    table, origin = parse_sheet(text, path, ("person", "imagenum"))
    numbers = table.drop(columns="person").apply(read_numbers, args=(origin,))
    if (blank := numbers.isna().any(axis=1)).any():
        raise UserError(f"{path}, line {blank.idxmax()}: a value is missing.")
    person = table["person"].str.replace(" ", "_")
    ids = person + numbers.pop("imagenum").map("_{:04.0f}".format).astype(object)
    return pd.concat({"id": ids, "person": person}, axis=1).join((numbers > 0).astype(int).astype(str))


def read_people(path: Path) -> set[str]:
    """The names in a `people*.txt` file. Its count line is often wrong, and is not used."""
    lines = read_table_text(path).splitlines()
    return {re.split(r"[\t,;]|\s+\d+$", line.strip())[0].strip('" ').replace(" ", "_") for line in lines}


def image_path(sample: str) -> str:
    """An id's file, within a folder of LFW images."""
    return f"{sample.rpartition('_')[0]}/{sample}.jpg"
