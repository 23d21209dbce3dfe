CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE people (
    person INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    folded TEXT NOT NULL UNIQUE,           -- The name, letter case and spacing aside.
    round INTEGER NOT NULL,                -- 1 or 2, and 0 for the organiser.
    kind TEXT NOT NULL CHECK (kind IN ('human', 'model-labelled')),
    nonce TEXT,                            -- With review.key, it gives the link. NULL: never invited. '': revoked.
    prepared INTEGER NOT NULL DEFAULT 0,   -- Has been through the guidelines and the worked examples.
    discarded INTEGER NOT NULL DEFAULT 0,
    revision INTEGER NOT NULL DEFAULT 0    -- How many votes and undos from their pages were carried out or refused.
);

CREATE TABLE votes (
    vote INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    hash TEXT NOT NULL,                    -- The SHA-256 of the edited file that the voter saw.
    factual_hash TEXT NOT NULL,            -- That of the original; '' if the pair had none.
    person INTEGER NOT NULL REFERENCES people,
    verdict TEXT NOT NULL CHECK (verdict IN ('correct', 'incorrect', '')),  -- Round 1.
    answers TEXT NOT NULL,                 -- Round 2: a JSON object of question and option.
    reason TEXT NOT NULL,
    comment TEXT NOT NULL,
    batch TEXT NOT NULL,                   -- The import that brought it; '' for a vote cast on the page.
    time TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')),
    UNIQUE (id, hash, factual_hash, person)
);
CREATE INDEX votes_by_person ON votes (person);

-- Votes that were undone and not yet cast anew. Each pair returns to its reviewer, with what they had entered.
CREATE TABLE withdrawn (
    person INTEGER NOT NULL REFERENCES people,
    id TEXT NOT NULL,
    hash TEXT NOT NULL,
    factual_hash TEXT NOT NULL,
    answers TEXT NOT NULL,
    comment TEXT NOT NULL,
    UNIQUE (person, id)
);

CREATE TABLE rule (reviewers INTEGER NOT NULL, keep INTEGER NOT NULL);

CREATE VIEW counted AS
SELECT votes.*, round FROM votes JOIN people USING (person) WHERE kind = 'human' AND NOT discarded;

-- The vote rule. A pair is kept once its correct votes exceed the share (keep - 1/2) / reviewers of its panel, and
-- rejected once its incorrect votes exceed the rest. The panel is `reviewers`, or the votes cast if there are more.
-- So 3 of 5 keep a pair, as do 4 of 7; 3 of 7 do not, and 3 of 6 wait for a seventh.
CREATE VIEW outcomes AS
SELECT id, hash, factual_hash, CASE
    WHEN 2 * reviewers * sum(verdict = 'correct') > (2 * keep - 1) * max(count(*), reviewers) THEN 'kept'
    WHEN 2 * reviewers * sum(verdict = 'incorrect') > (2 * (reviewers - keep) + 1) * max(count(*), reviewers)
        THEN 'rejected'
    ELSE 'pending' END AS outcome
FROM counted, rule WHERE round = 1 GROUP BY id, hash, factual_hash;
