"""No command changes a file that it did not write."""

import shutil

import pytest

from cfvision.errors import UserError
from cfvision.utils.guard import (
    adopt,
    guarded,
    is_ours,
    remove_ours,
    require_replaceable,
    require_vacant,
    write_guarded,
)


@pytest.mark.parametrize("loose", [False, True])
def test_a_file_is_replaced_only_while_it_is_as_it_was_written(tmp_path, loose):
    path = tmp_path / "out" / "table.csv"
    for text in "first", "second":
        write_guarded(path, text, loose=loose)
    assert len(list(path.parent.iterdir())) == (1 if loose else 2)
    assert not is_ours(shutil.copy(path, path.with_name("kept.csv")))
    path.write_text("edited")
    with pytest.raises(UserError, match="--overwrite"):
        write_guarded(path, "third", overwrite=False, loose=loose)
    remove_ours(path)
    assert path.read_text() == "edited"
    write_guarded(path, "third", overwrite=True, loose=loose)
    remove_ours(path)
    assert not path.exists()


def test_the_record_travels_with_its_folder_and_outlasts_a_failed_write(tmp_path):
    write_guarded(tmp_path / "a" / "page.html", "first")
    page = (tmp_path / "a").rename(tmp_path / "b") / "page.html"
    with pytest.raises(KeyboardInterrupt), guarded(page) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert page.read_text() == "first" and is_ours(page)
    page.write_text("edited")
    adopt(page)
    assert not is_ours(page)


def test_inputs_folders_and_links_are_kept(tmp_path):
    (labels := tmp_path / "labels.csv").write_text("mine")
    (link := tmp_path / "link.csv").symlink_to(tmp_path / "absent")
    for path in labels, tmp_path, labels / "below" / "file.csv":
        with pytest.raises(UserError, match="--out"):
            require_replaceable(path, overwrite=True, inputs=[labels])
    with pytest.raises(UserError, match=link.name):
        require_replaceable(link)
    require_vacant(tmp_path, "run.json")
    for names in (), ("run.json", link.name):
        with pytest.raises(UserError, match=link.name):
            require_vacant(tmp_path, *names)
