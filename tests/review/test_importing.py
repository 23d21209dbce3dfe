import csv
import io
import shutil

import pytest
from PIL import Image

from cfvision.data.pairs.folder import PairFolder
from cfvision.utils.files import file_hash

HEADER = "id,reviewer,verdict\n"
FORMS = {
    "a spreadsheet": "\ufeffVotes\r\n\r\nVerdict;ID;Reviewer;\r\nCORRECT; p0 ;Ann;\r\n;;;\r\nIncorrect;p1;Ann;\r\n",
    "a data frame": ",id,reviewer,verdict\n0,p0,Ann,correct\n1,p1,Ann,incorrect\n2,p0,ann.,Correct.\n",
    "Mechanical Turk": '"HITId","WorkerId","AssignmentStatus","Input.id","Answer.verdict","Approve","Reject"\n'
    '"h","Ann","Approved","p0","correct"\n"h","Ann","Submitted","p1","incorrect"\n"h","Bo","Rejected","p1","correct"\n',
    "Crowd HTML's classifier": "WorkerId,Input.id,Answer.verdict.label\nAnn,p0,correct\nAnn,p1,incorrect\n",
    "Crowd HTML's form": "WorkerId,Input.id,Answer.taskAnswers\n"
    'Ann,p0,"[{""verdict"":{""correct"":true,""incorrect"":false}}]"\nAnn,p1,"[{""verdict"":{""label"":""incorrect""}}]"',
    "Toloka": "INPUT:id\tOUTPUT:verdict\tASSIGNMENT:worker_id\tASSIGNMENT:status\n"
    "p0\tcorrect\tAnn\tAPPROVED\np1\tincorrect\tAnn\tAPPROVED\np2\tcorrect\tAnn\tREJECTED\np2\t\tBo\tEXPIRED\n",
}


@pytest.fixture
def stored(command):
    return lambda path: list(csv.DictReader(io.StringIO(command("review", "votes", path))))


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_same_votes_once(folder, load, stored, form):
    assert "Added 2 votes" in load(folder, FORMS[form])
    assert "Added 0 votes" in load(folder, FORMS[form])
    found = [(vote["id"], vote["reviewer"], vote["verdict"]) for vote in stored(folder)]
    assert found == [("p0", "Ann", "correct"), ("p1", "Ann", "incorrect")]


def test_other_column_names(folder, load, refused, stored):
    text = "id,picture,Your name,verdict\n17,p0,Ann,correct"
    assert "--column reviewer=Name" in refused(folder, text)
    load(folder, text, "--column", "reviewer=your name", "--column", "id=picture")
    assert [(vote["id"], vote["reviewer"]) for vote in stored(folder)] == [("p0", "Ann")]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (
            HEADER + "p0,a,correct\nnope,a,correct\np1,a,correct\np1,A,incorrect",
            ["'nope' (line 3)", "5 against line 4"],
        ),
        (HEADER + "p0,a,correct\np1,a,maybe\np2,a,\np3,,correct", ["line 3 ('maybe')", "line 4", "No reviewer"]),
        (HEADER + "p0,a,correct\np0,organiser,correct", ["organiser's link"]),
        ("id,reviewer,verdict,hash\np0,a,correct,1.2E+63", ["SHA-256"]),
        ("id,reviewer,verdict,kind\np0,a,correct,robot", ["'robot'"]),
        ("id,reviewer,sex,blond_hair,gray_hair,smiling\np0,a,1,no,no,no", ["female, male"]),
        ("id,reviewer,sex,smiling\np0,a,male,no", ["blond_hair"]),
        (HEADER, ["no votes"]),
        ("", ["empty"]),
    ],
)
@pytest.mark.slow
def test_a_bad_file_is_named_and_changes_nothing(folder, load, refused, status, text, named):
    files = set(folder.iterdir())
    message = refused(folder, text)
    assert all(part in message for part in named), message
    assert set(folder.iterdir()) == files
    load(folder, {"p7": "+"})
    before = status(folder)
    refused(folder, text)
    assert status(folder) == before


def test_stored_votes_and_rounds_are_respected(folder, load, refused):
    load(folder, {"p0": "+++"})
    assert "against a stored vote" in refused(folder, {"p0": "+-"})
    second = "id,reviewer,sex,blond_hair,gray_hair,smiling\np0,r0,male,no,no,no"
    assert "needs other reviewers" in refused(folder, second)


def test_a_folder_with_three_columns_and_edits_without_an_image(make_folder, load, refused, status):
    path = make_folder(["007", "8", "9"], factual=None, status=["ok", "ok", "blocked"])
    assert "status is blocked" in refused(path, {"9": "+"})
    assert "Unknown ids" in refused(path, {"7": "+"})
    load(path, {"007": "+++--"})
    assert [status(path)[name] for name in ("kept", "rejected", "pending")] == [1, 0, 1]


def test_an_old_sheet_does_not_vouch_for_a_regenerated_edit(folder, load, refused, caplog):
    old = file_hash(folder / "edited-0.png")
    load(folder, {"p0": "+++"})
    Image.new("RGB", (8, 8), "blue").save(folder / "edited-0.png")
    load(folder, {"p0": "+++"})
    assert "earlier version" in caplog.text
    assert "--current-images" in refused(folder, {"p0": "+++", "p1": "+++"})
    load(folder, "id,reviewer,verdict,hash\n" + "".join(f"p0,{name},correct,{old}\n" for name in "abc"))
    assert PairFolder.open(folder).kept() == set()
    load(folder, {"p0": "+++"}, "--current-images")
    assert PairFolder.open(folder).kept() == {"p0"}


@pytest.mark.slow
def test_exported_votes_stay_text_and_import_again(folder, load, stored, status, command, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    load(folder, 'id,reviewer,verdict,comment\np0,=1+1,correct,"@SUM(A1), ""so"""\np0,b,correct,\np0,c,correct,')
    load(folder, "id,reviewer,sex,blond_hair,gray_hair,smiling\np0,d,male,no,no,yes")
    load(folder, HEADER + "p1,m,correct", "--model")
    assert (stored(folder)[0]["reviewer"], stored(folder)[0]["comment"]) == ("'=1+1", '\'@SUM(A1), "so"')
    command("review", "votes", folder, "--out", tmp_path / "all.csv")
    assert "--out" in command.error("review", "votes", folder, "--out", tmp_path / "all.csv")
    command("review", "import", copy, tmp_path / "all.csv")
    assert status(copy) | {"next_steps": []} == status(folder) | {"next_steps": []}  # Those name the folder.


def test_what_a_task_showed_is_not_the_workers_answer(folder, load, stored):
    shown, given = (
        "Input.sex,Input.smiling,Input.reason",
        "Answer.sex,Answer.smiling,Answer.blond_hair,Answer.gray_hair",
    )
    load(folder, f"WorkerId,Input.id,{shown},{given}\nAnn,p0,female,no,shown,male,yes,no,no")
    assert [(vote["sex"], vote["smiling"], vote["reason"]) for vote in stored(folder)] == [("male", "yes", "")]


def test_a_row_number_is_not_taken_for_the_pairs_id(make_folder, load, refused, stored):
    path, text = make_folder(["1", "2"]), "id,pair_id,annotator,verdict\n1,2,Ann,correct"
    assert "--column id=pair_id" in refused(path, text)
    load(path, text, "--column", "id=pair_id")
    assert [vote["id"] for vote in stored(path)] == ["2"]


def test_votes_of_a_discarded_reviewer_are_not_reported_as_added(folder, load, command, caplog):
    load(folder, {"p0": "++"})
    command("review", "revoke", folder, "r0", "--discard-votes")
    assert "Added 1 votes" in load(folder, {"p1": "++"})
    assert "1 rows are by reviewers whose votes were discarded" in caplog.text


def test_a_row_may_name_the_original_that_it_is_about(folder, load, refused, status):
    old = file_hash(folder / "factual-0.png")
    Image.new("RGB", (8, 8), "blue").save(folder / "factual-0.png")
    rows = [f"p0,a,correct,{old}", f"p0,b,correct,{file_hash(folder / 'factual-0.png')}"]
    load(folder, "\n".join(["id,reviewer,verdict,factual_hash", *rows]))
    assert status(folder)["votes"] == {"human": 1, "model_labelled": 0, "outdated": 1}
    assert "--current-images" in refused(folder, HEADER + "p0,a,correct")


def test_a_repeat_in_other_words_is_reported(folder, load, stored, caplog):
    for comment in ("first", "second"):
        load(folder, f"id,reviewer,verdict,comment\np0,a,correct,{comment}")
    assert "another reason or comment, which was not stored" in caplog.text
    assert [vote["comment"] for vote in stored(folder)] == ["first"]
