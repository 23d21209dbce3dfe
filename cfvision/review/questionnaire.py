"""What reviewers are asked, how many are asked, and how many votes keep a pair."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from cfvision.config.presets import is_yaml, read_yaml, shipped
from cfvision.data.inputs.images import open_image
from cfvision.errors import UserError, choose, fold
from cfvision.utils.files import check_format, read_text
from cfvision.utils.vocabulary import label_key

FORMAT = 1
FALLBACK = "general"
ORIGINAL = "original_"
"""Before a question's name: the same question, asked of the original."""
VOTE_COLUMNS = ("id", "reviewer", "kind", "round", "verdict", "reason", "comment", "hash", "factual_hash", "time")
YES_NO = {"1": "yes", "+1": "yes", "true": "yes", "0": "no", "-1": "no", "false": "no"}


def _word(value: object) -> object:
    """Undo YAML's reading of bare `yes`, `no` and numbers."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value) if isinstance(value, int) else value


Answer = Annotated[str, BeforeValidator(_word), Field(min_length=1)]


class Section(BaseModel):
    """A part of a questionnaire. A misspelt setting is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Filtering(Section):
    """Round 1. `keep` of `reviewers` votes keep a pair; `attributes` stay in view; `reasons` explain a rejection."""

    reviewers: int = Field(ge=1, le=99)
    keep: int
    question: str
    guidelines: str
    attributes: list[Answer] = []
    reasons: list[Answer] = Field([], max_length=9)

    @model_validator(mode="after")
    def _keep_is_a_majority(self) -> Self:
        if not self.reviewers / 2 < self.keep <= self.reviewers:
            raise ValueError(f"keep is {self.keep}, and must be a majority of the {self.reviewers} reviewers")
        return self

    def listed_reason(self, text: str) -> str:
        """The listed reason that a text spells, or `Other`. No text is no reason."""
        if not text or text in self.reasons:
            return text
        return next((reason for reason in self.reasons if label_key(reason) == label_key(text)), "Other")


class Question(Section):
    """One attribute of round 2.

    Attributes:
        changes: Whether the edit should change this attribute. It should keep the others.
        columns: Label columns that may hold the original's answer, each with the option behind each of its codes.
    """

    name: str = Field(pattern=r"^[a-z][a-z0-9_]*$")
    text: str
    options: list[Answer] = Field(min_length=2, max_length=9)
    changes: bool = False
    columns: dict[str, dict[Answer, Answer]] = {}

    @model_validator(mode="after")
    def _options_are_sound(self) -> Self:
        if self.name in (*VOTE_COLUMNS, "outdated") or self.name.startswith(ORIGINAL):
            raise ValueError(f"the name {self.name!r} is taken by a column of the votes file")
        if len(set(map(fold, self.options))) < len(self.options):
            raise ValueError("two options are the same")
        if unknown := {option for codes in self.columns.values() for option in codes.values()} - set(self.options):
            raise ValueError(f"columns name {sorted(unknown)}, which are not among the options")
        return self

    def option(self, text: str, column: str = "") -> str | None:
        """The option that a cell spells. A number counts only for yes and no, or where `columns` gives its meaning."""
        spellings = {label_key(option): option for option in self.options}
        if set(self.options) == {"yes", "no"}:
            spellings |= YES_NO
        for name, codes in self.columns.items():
            if fold(name) == fold(column):
                spellings |= {label_key(code): option for code, option in codes.items()}
        return spellings.get(label_key(text))


class Example(Section):
    """A worked example: two images, the edit's answers, and why."""

    original: str
    edited: str
    answers: dict[str, Answer]
    note: str


class Reliability(Section):
    """Round 2. Each of `reviewers` answers every question about every kept edit."""

    reviewers: int = Field(ge=1, le=99)
    guidelines: str
    questions: list[Question]
    examples: list[Example] = []

    @model_validator(mode="after")
    def _questions_are_sound(self) -> Self:
        if sum(question.changes for question in self.questions) != 1:
            raise ValueError("exactly one question must have `changes: true`")
        if len({question.name for question in self.questions}) < len(self.questions):
            raise ValueError("two questions have the same name")
        for number, example in enumerate(self.examples, 1):
            if any(example.answers.get(question.name) not in question.options for question in self.questions):
                raise ValueError(f"example {number} must answer every question with one of its options")
        return self


class Questionnaire(Section):
    """Both rounds. `applies_to` lists the values in `pairs.json` for which a shipped one is the default."""

    format: int = FORMAT
    title: str
    applies_to: dict[str, list[str]] = {}
    filtering: Filtering
    reliability: Reliability | None = None

    @property
    def questions(self) -> list[Question]:
        """The questions of round 2, if there is one."""
        return self.reliability.questions if self.reliability else []

    def round(self, number: int) -> Filtering | Reliability:
        """One round's settings."""
        settings = self.filtering if number == 1 else self.reliability
        if settings is None:
            raise UserError("This review's questionnaire has no round 2. Pass one with a `reliability` section.")
        return settings


def load_questionnaire(name: str | None, info: Mapping[str, Any]) -> Questionnaire:
    """Read a shipped questionnaire, a YAML file, or the default for a folder with this `pairs.json`.

    The guidelines and example images that it names are read in, so that a review keeps all that its reviewers saw.
    """
    names = {path.stem: path for path in sorted((shipped("annotation") / "questionnaires").glob("*.yaml"))}
    name = name or _default(names, info)
    path = Path(name) if is_yaml(name) else names[choose(name, names, "questionnaire")]
    content = read_yaml(path)
    check_format(content.get("format", FORMAT), FORMAT, path)
    try:
        content = Questionnaire.model_validate(content).model_dump()
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]
        raise UserError(f"{path} is not a questionnaire. {'; '.join(faults)}.".replace("Value error, ", "")) from None
    first, second = content["filtering"], content["reliability"]
    first["question"] = _fill(first["question"], info)
    for section in filter(None, (first, second)):
        section["guidelines"] = _fill(read_text(_beside(path, section["guidelines"])), info)
        for example in section.get("examples", []):
            example.update({side: _data_url(_beside(path, example[side])) for side in ("original", "edited")})
    return Questionnaire.model_validate(content)


def _default(paths: Mapping[str, Path], info: Mapping[str, Any]) -> str:
    """The shipped questionnaire with the most conditions, all met. Without `pairs.json`, the paper's."""
    facts = {"attribute": "sex"} | dict(info)
    met = {}
    for name, path in paths.items():
        conditions = read_yaml(path).get("applies_to", {})
        if all(fold(str(facts.get(key))) in map(fold, values) for key, values in conditions.items()):
            met[name] = len(conditions)
    return max(met, key=met.__getitem__, default=FALLBACK)


def _fill(text: str, info: Mapping[str, Any]) -> str:
    """Put the folder's own column names in place of `{attribute}` and `{target}`."""
    for key, unknown in (("attribute", "the edited attribute"), ("target", "the target attribute")):
        text = text.replace(f"{{{key}}}", f"“{info[key]}”".replace("_", " ") if info.get(key) else unknown)
    return text


def _beside(questionnaire: Path, name: str) -> Path:
    """A file beside the questionnaire, or else a shipped one, so that a copied questionnaire works anywhere."""
    beside, ours = questionnaire.parent / name, shipped("annotation") / name
    return ours if ours.is_file() and not beside.is_file() else beside


def _data_url(path: Path) -> str:
    image, encoded = open_image(path), io.BytesIO()
    image.thumbnail((512, 512))
    image.save(encoded, "JPEG", quality=92)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
