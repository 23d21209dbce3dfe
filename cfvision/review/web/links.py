"""Private links. The store holds no token: each is derived from `review.key`, which only its owner can read."""

import hmac
import os
import secrets
from collections.abc import Sequence
from pathlib import Path

from cfvision.errors import UserError
from cfvision.review.store import ORGANISER, Person, Store

KEY = "review.key"
DEFAULT_NAMES = {1: "filter", 2: "label"}


def read_key(folder: Path) -> bytes:
    """The folder's secret, made on first use. Deleting the file replaces every link at the next start."""
    path = folder / KEY
    if not path.exists():
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secrets.token_hex(32))
            file.flush()
            os.fsync(file.fileno())
    key = path.read_bytes()
    if len(key) < 64:
        raise UserError(f"{path} is damaged. Delete it, and hand out the new links.")
    return key


def token(key: bytes, person: Person) -> str:
    """A person's number, and 128 bits that only the key's holder can compute."""
    signature = hmac.new(key, f"{person.person}:{person.nonce}".encode(), "sha256").hexdigest()
    return f"{person.person}-{signature[:32]}"


def link(key: bytes, person: Person) -> str:
    """The path of a person's page."""
    return f"/{'review' if person.round else 'organise'}/{token(key, person)}/"


def holder(store: Store, key: bytes, offered: str) -> Person | None:
    """Whose valid link this token is, if anyone's."""
    number = offered.partition("-")[0]
    if not (number.isascii() and number.isdigit() and len(number) < 10):
        return None
    row = store.db.execute("SELECT * FROM people WHERE person = ? AND nonce != ''", (int(number),)).fetchone()
    return Person(*row) if row and hmac.compare_digest(token(key, Person(*row)).encode(), offered.encode()) else None


def invite(store: Store, name: str, round: int, renew: bool = True) -> Person:
    """Give a person a link if they have none. A revoked link is replaced only if `renew` is set."""
    if round:
        store.questionnaire().round(round)
    person = store.enrol(name, round)
    if person.discarded and renew:
        raise UserError(f"The votes of {name} are set aside. `review restore` them, or invite them under another name.")
    if person.nonce is None or (renew and not person.nonce):
        store.db.execute("UPDATE people SET nonce = ? WHERE person = ?", (secrets.token_hex(16), person.person))
    return store.named(name)


def invite_panels(store: Store, first: Sequence[str] = (), second: Sequence[str] = ()) -> None:
    """Invite the organiser and these reviewers. A round in which nobody was ever invited gets numbered ones."""
    invite(store, ORGANISER, 0)
    questionnaire = store.questionnaire()
    invited = {person.round for person in store.people() if person.nonce is not None}
    for round, names in enumerate((first, second), 1):
        if not names and round not in invited and (round == 1 or questionnaire.reliability):
            names = [f"{DEFAULT_NAMES[round]}-{n + 1}" for n in range(questionnaire.round(round).reviewers)]
        for name in names:
            invite(store, name, round, renew=False)


def revoke(store: Store, name: str, discard_votes: bool = False) -> Person:
    """End a person's link, at once. Their votes go on counting unless they are discarded."""
    person = store.named(name)
    discarded = bool(person.round) and bool(discard_votes or person.discarded)
    store.db.execute("UPDATE people SET nonce = '', discarded = ? WHERE person = ?", (discarded, person.person))
    return store.named(name)


def restore(store: Store, name: str) -> Person:
    """Let a person's discarded votes count again."""
    person = store.named(name)
    if not person.discarded:
        raise UserError(f"The votes of {person.name} were not discarded, so there is nothing to restore.")
    store.db.execute("UPDATE people SET discarded = 0 WHERE person = ?", (person.person,))
    return person
