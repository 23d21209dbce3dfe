"""The published tables: ACSIncome, Adult, COMPAS, the INX employees, the SBA's loans, and a synthetic family."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from cfvision.data.dataset import Names
from cfvision.data.datasets.tabular.table import Loaded, TabularDataSet
from cfvision.data.reading.columns import categories, numbers
from cfvision.data.reading.locating import find_file, first_bytes
from cfvision.utils.numbers import Origin
from cfvision.utils.tables import Sheet, read_sheet
from cfvision.utils.vocabulary import split_names

ACS_INPUTS = ("AGEP", "COW", "SCHL", "MAR", "OCCP", "POBP", "RELP", "RELSHIPP", "WKHP", "SEX", "RAC1P")
ACS_REQUIRED = ("AGEP", "COW", "SCHL", "MAR", "OCCP", "POBP", "WKHP", "SEX", "RAC1P", "PINCP")
ACS_LABEL = "income_over_50k"
ACS_FOLDERS = ("acs_income", "acs-income", "acs", "pums", "2018", "1-year")
ACS = "Person files are at https://www.census.gov/programs-surveys/acs/microdata/access.html."
ADULT_INPUTS = (
    "age,workclass,education,education-num,marital-status,occupation,relationship,race,sex,"
    "capital-gain,capital-loss,hours-per-week,native-country"
)
ADULT = "It is at https://archive.ics.uci.edu/dataset/2/adult."
COMPAS = "It is at https://github.com/propublica/compas-analysis."
INX_REQUIRED = ("EmpNumber", "Age", "Gender", "EducationBackground", "MaritalStatus", "EmpJobRole", "EmpHourlyRate")
LOWEST_RATE, HIGHEST_RATE = 30, 100
INX = "Save IABAC's workbook INX_Future_Inc_Employee_Performance as a CSV."
SBA_NUMBERS = ("NoEmp", "CreateJob", "RetainedJob", "DisbursementGross", "GrAppv", "SBA_Appv", "Portion")
SBA_FLAGS = ("New", "RevLineCr", "LowDoc", "BankState", "UrbanRural", "NAICS", "ApprovalFY")
SBA = "It is at https://www.kaggle.com/datasets/larsen0966/sba-loans-case-data-set."
FEATURES, BLOCKS, BLOCK, CORRELATION = 150, 7, 21, 0.3
VARIANTS = list(product((0.2, 0.5), ((0.3, 3.0), (0.7, 6.0)), (0.125, 0.6), ((-3.5, 3.5), (0.0, 3.5)), (False, True)))
"""Group 1's share; the group's effect on features and on the target; the noise; the box; whether it is nonlinear."""


@dataclass(kw_only=True)
class AcsIncome(TabularDataSet):
    """Whether a working adult earns over $50,000 (Ding et al., 2021). Codes are numbers, as in Kliachkin et al. (2025).

    A raw file is filtered as folktables does it: over 16, an income over $100, some hours of work, a weight of at least
    1. An extract is one whose `PINCP` is already the label, and is taken as it is.

    Attributes:
        file: The file's name, such as `psam_p51.csv` for Virginia. By default an extract, or else Oklahoma's.
    """

    file: str | None = None

    terms_of_use = "US Census Bureau, American Community Survey; task by Ding, Hardt, Miller and Schmidt (2021)."
    usual_inputs = ACS_INPUTS
    conditions = {"white": "RAC1P=1", ACS_LABEL: "PINCP>50000"}  # noqa: RUF012
    related = (("MAR", "RELP", "RELSHIPP"),)

    def load(self, root: Path | None) -> Loaded:
        patterns = [self.file] if self.file else ["acs_income*.csv", "psam_p40.csv", "psam_p*.csv", "ss??p*.csv"]
        path = find_file(root, ACS_FOLDERS, patterns, ACS)
        table, origin = self.read_file(path, ACS_REQUIRED, ("RELP", "RELSHIPP", "PWGTP"))
        label = categories(table["PINCP"]).map({"0": "0", "1": "1", "": ""})
        if label.notna().all():
            return Loaded(table.assign(**{ACS_LABEL: label}), origin)
        floors = {"AGEP": 16, "PINCP": 100, "WKHP": 0, "PWGTP": 0}
        working = np.all(
            [numbers(table[name], origin) > floor for name, floor in floors.items() if name in table], axis=0
        )
        return Loaded(table[working], origin)

    def read_file(self, path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
        """A raw file has nearly 300 columns, of which only those in use are kept in memory."""
        if not first_bytes(path).startswith(b"RT,SERIALNO,"):
            return super().read_file(path, required, optional)
        settings = self.target, self.group, self.inputs, self.include, self.exclude, self.categorical, self.identity
        named = [self.source(name) for setting in settings for name in split_names(setting)]
        return read_sheet(path, required, (*optional, *ACS_INPUTS, *named), only=True)


@dataclass(kw_only=True)
class Adult(TabularDataSet):
    """Whether income exceeds $50,000, with the official test split. `?` is a category, and `fnlwgt` is no input."""

    columns: Names = ADULT_INPUTS.replace("workclass", "workclass,fnlwgt") + ",income"

    terms_of_use = "Becker and Kohavi (1996), UCI Machine Learning Repository, CC BY 4.0."
    usual_inputs = tuple(ADULT_INPUTS.split(","))
    related = (("education", "education-num"), ("marital-status", "relationship"), ("sex", "relationship"))

    def load(self, root: Path | None) -> Loaded:
        folder = find_file(root.parent if root and root.is_file() else root, ["adult"], ["adult.data"], ADULT).parent
        parts = []
        for split, name in ("train", "adult.data"), ("test", "adult.test"):
            rows, origin = self.read_file(find_file(folder, [], [name], ADULT), [*self.usual_inputs, "income"])
            # The test file ends each label with a full stop.
            rows = rows.assign(split=split, income=rows["income"].str.rstrip("."))
            parts.append(rows.set_axis([f"{line} of {name}" for line in rows.index]))
        return Loaded(pd.concat(parts), replace(origin, name=str(folder)))


@dataclass(kw_only=True)
class Compas(TabularDataSet):
    """Whether a defendant reoffends within two years. The inputs are what was known at the screening.

    COMPAS's own scores and all that happened later, `is_violent_recid` included, are columns but no inputs.

    Attributes:
        all_rows: Keep the rows that ProPublica left out, whose arrest was not within 30 days of the screening.
    """

    all_rows: bool = False

    terms_of_use = "ProPublica (Angwin, Larson, Mattu and Kirchner, 2016). Records of real people: for research only."
    usual_inputs = (
        *("sex", "age", "age_cat", "race", "c_charge_degree"),
        *("juv_fel_count", "juv_misd_count", "juv_other_count", "priors_count"),
    )
    side_information = ("is_violent_recid",)
    conditions = {"african_american": "race=African-American", "caucasian": "race=Caucasian"}  # noqa: RUF012
    related = (("age", "age_cat"),)

    def load(self, root: Path | None) -> Loaded:
        path = find_file(root, ["compas", "compas-analysis"], ["compas-scores-two-years.csv"], COMPAS)
        required = [*self.usual_inputs, "days_b_screening_arrest", "two_year_recid"]
        table, origin = self.read_file(path, required, ["is_violent_recid"])
        timely = np.abs(numbers(table["days_b_screening_arrest"], origin)) <= 30
        return Loaded(table if self.all_rows else table[timely], origin)


@dataclass(kw_only=True)
class Employees(TabularDataSet):
    """Employees' records. `hourly_rate` is `EmpHourlyRate` with its range, 30 to 100, taken to [0, 1]."""

    terms_of_use = "IABAC, the INX Future Inc. case study. The company is fictional."
    conditions = {  # noqa: RUF012
        "age_50_plus": "Age>=50",
        "manager": "EmpJobRole~Manager",
        "male": "Gender=Male",
        "technical": "EducationBackground=Technical Degree",
        "married": "MaritalStatus=Married",
    }
    related = (("hourly_rate", "EmpHourlyRate"), ("EmpJobRole", "EmpDepartment"))

    def load(self, root: Path | None) -> Loaded:
        path = find_file(root, ["inx", "employees"], ["*employee*performance*.csv"], INX)
        table, origin = self.read_file(path, INX_REQUIRED)
        scaled = (numbers(table["EmpHourlyRate"], origin) - LOWEST_RATE) / (HIGHEST_RATE - LOWEST_RATE)
        return Loaded(table.rename(columns={"EmpNumber": "id"}).assign(hourly_rate=scaled), origin)

    def usual(self, columns: Sequence[str]) -> Sequence[str]:
        return [name for name in columns if name != "hourly_rate" and name not in self.conditions]


@dataclass(kw_only=True)
class Loans(TabularDataSet):
    """Whether a loan was charged off. Identifiers, addresses, dates and the outcome's columns are no inputs.

    Nor is `Term`, which seems to have been rewritten after the outcome: it is a whole number of years for 94% of the
    repaid loans and 8% of the others. `RealEstate` and `Recession` are computed from it.
    """

    terms_of_use = "Li, Mickel and Taylor (2018), from records of the US Small Business Administration."
    usual_inputs = (*SBA_NUMBERS, *SBA_FLAGS)
    codes = ("UrbanRural", "NAICS", "ApprovalFY")
    conditions = {"urban": "UrbanRural=1"}  # noqa: RUF012
    related = (
        ("Default", "MIS_Status", "ChgOffDate", "ChgOffPrinGr", "BalanceGross"),
        ("Term", "daysterm", "xx", "RealEstate", "Recession"),
        ("New", "NewExist"),
        ("GrAppv", "SBA_Appv", "Portion", "DisbursementGross"),
        ("ApprovalFY", "ApprovalDate", "DisbursementDate", "xx"),
        ("Bank", "BankState"),
    )

    def load(self, root: Path | None) -> Loaded:
        path = find_file(root, ["sba", "sba-loans", "sba_loans"], ["SBAcase*.csv"], SBA)
        return Loaded(*self.read_file(path, [*self.usual_inputs, "Default"]))


@dataclass(kw_only=True)
class Synthetic(TabularDataSet):
    """150 correlated features, a group, and a target that the group shifts.

    The recipe is the paper's and the random draws are not. A variant's box bounds the predictions, so it is a setting
    of the method and leaves the rows alone.

    Attributes:
        variant: One of the 32 combinations, in the paper's order.
        rows: The rows to draw.
    """

    variant: Annotated[int, Field(ge=0, lt=len(VARIANTS))] = 0
    rows: Annotated[int, Field(ge=100, le=1_000_000)] = 40_000

    terms_of_use = "Drawn by cfvision, after the recipe of Troxell, Roemer and Montúfar (2026)."
    usual_inputs = tuple(f"x{number}" for number in range(FEATURES))

    def load(self, root: Path | None) -> Loaded:
        share, (strength, shift), noise, _, nonlinear = VARIANTS[self.variant]
        # The coefficients have a stream of their own, so that fewer rows pose the same problem.
        problem, draw = (np.random.default_rng([self.seed, self.variant, stream]) for stream in range(2))
        group = (draw.random(self.rows) < share).astype(int)
        sign = 2 * group - 1
        features = draw.standard_normal((self.rows, FEATURES))
        shared = draw.standard_normal((self.rows, BLOCKS)).repeat(BLOCK, axis=1)
        blocks = features[:, : BLOCKS * BLOCK]
        blocks[:] = np.sqrt(CORRELATION) * shared + np.sqrt(1 - CORRELATION) * blocks
        marked = problem.choice(FEATURES, 25, replace=False)
        features[:, marked] += strength * sign[:, None] * draw.normal(0, 0.5, (self.rows, len(marked)))
        features = _standardised(features)

        def pick(count: int) -> np.ndarray:
            return features[:, problem.choice(FEATURES, count, replace=False)]

        signal = pick(10) @ problem.normal(0, 1, 10)
        if nonlinear:
            squares = pick(15) ** 2 @ problem.normal(0, 0.4, 15)
            products = sum(pick(2).prod(axis=1) * problem.normal(0, 0.4) for _ in range(7))
            signal = 0.7 * signal + 0.2 * squares + 0.1 * products
        target = _standardised(signal + shift * sign + draw.normal(0, noise, self.rows)) * np.where(group, 1, 0.85)
        table = pd.DataFrame(features, columns=self.usual_inputs)
        table = table.assign(group=pd.Series(group.astype(str), dtype=object), y=target)
        return Loaded(table, Origin(self.name), (f"drawn data: synthetic variant {self.variant}",))


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / values.std(axis=0)
