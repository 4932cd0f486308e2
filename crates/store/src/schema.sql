-- Format 1. Times are milliseconds since the Unix epoch.

CREATE TABLE cluster (
    -- Rises with each start of a controller.
    epoch INTEGER NOT NULL,
    -- The key from which each step's secret is derived.
    secret BLOB NOT NULL
) STRICT;

-- One row for each attempt.
CREATE TABLE jobs (
    id INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    array_id INTEGER,
    -- Null if the row stood for several tasks when it was made.
    array_task INTEGER,
    uid INTEGER NOT NULL,
    submitted INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (id, attempt)
) STRICT, WITHOUT ROWID;
-- Each index costs every commit a page, so a search by time alone goes through this, user by user.
CREATE INDEX jobs_by_user ON jobs (uid, ended, submitted);
CREATE INDEX jobs_by_array ON jobs (array_id, array_task) WHERE array_id IS NOT NULL;

CREATE TABLE steps (
    job INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    -- The batch step is -1.
    step INTEGER NOT NULL,
    running INTEGER NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (job, attempt, step)
) STRICT, WITHOUT ROWID;

-- The peers and time series of a step on one node, if it had any traffic.
CREATE TABLE traffic (
    job INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    step INTEGER NOT NULL,
    node TEXT NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (job, attempt, step, node)
) STRICT;

-- What TM tasks have published. `family` is the job or its array.
CREATE TABLE postings (
    family INTEGER NOT NULL,
    job INTEGER NOT NULL,
    task INTEGER NOT NULL,
    name BLOB NOT NULL,
    attempt INTEGER NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (family, job, task, name)
) STRICT;

CREATE TABLE events (
    job INTEGER NOT NULL,
    -- The controller's, and how many events it had written.
    epoch INTEGER NOT NULL,
    number INTEGER NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (job, epoch, number)
) STRICT, WITHOUT ROWID;

-- The checkpoint coordinator's record, for as long as the job could run again.
CREATE TABLE checkpoints (job INTEGER PRIMARY KEY, record BLOB NOT NULL) STRICT;

CREATE TABLE nodes (name TEXT PRIMARY KEY, record BLOB NOT NULL) STRICT;

-- One row, once anything is set up: the tree of accounts, its users and the QOS.
CREATE TABLE accounts (id INTEGER PRIMARY KEY, record BLOB NOT NULL) STRICT;
-- The decayed use of ended jobs, for each user in an account and for each QOS.
CREATE TABLE charges (subject BLOB PRIMARY KEY, record BLOB NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE reservations (name TEXT PRIMARY KEY, record BLOB NOT NULL) STRICT;

-- A cluster of hosts has one row here: its certificate authority, in PKCS #8 and X.509.
CREATE TABLE authority (key BLOB NOT NULL, certificate BLOB NOT NULL) STRICT;
CREATE TABLE credentials (id INTEGER PRIMARY KEY, record BLOB NOT NULL) STRICT;
CREATE TABLE invitations (digest BLOB PRIMARY KEY, record BLOB NOT NULL) STRICT;

-- Scripts and environments, once each, for as long as some job or array could run with them.
CREATE TABLE blobs (digest BLOB PRIMARY KEY, bytes BLOB NOT NULL) STRICT;
CREATE TABLE blob_uses (
    family INTEGER NOT NULL,
    digest BLOB NOT NULL,
    PRIMARY KEY (family, digest)
) STRICT, WITHOUT ROWID;
CREATE INDEX blob_uses_by_digest ON blob_uses (digest);

CREATE TABLE receipts (
    request BLOB NOT NULL,
    uid INTEGER NOT NULL,
    at INTEGER NOT NULL,
    reply BLOB NOT NULL,
    PRIMARY KEY (request, uid)
) STRICT, WITHOUT ROWID;
