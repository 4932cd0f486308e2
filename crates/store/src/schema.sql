-- Format 1: the tables of both stores, in SQLite's spelling, from which PostgreSQL's is derived.
-- Times are milliseconds since the Unix epoch.

CREATE TABLE cluster (
    -- Rises whenever a controller takes the lead. Being unique makes it a key to PostgreSQL's locks.
    epoch INTEGER NOT NULL UNIQUE,
    -- The key from which each step's secret is derived. The first leader sets it.
    secret BLOB,
    -- The store that has taken this one's place. No controller opens this one any more.
    moved_to TEXT
) STRICT;
INSERT INTO cluster (epoch) VALUES (0);

-- One row, once history has been pruned: the highest job id that there had been by then.
CREATE TABLE pruned (id INTEGER PRIMARY KEY, last_job INTEGER NOT NULL) STRICT;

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
    -- The rest repeats parts of the record, for the views alone.
    task INTEGER,
    user_name TEXT NOT NULL,
    account TEXT,
    qos TEXT,
    partitions TEXT NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    exit_code INTEGER,
    exit_signal INTEGER,
    started INTEGER,
    elapsed INTEGER,
    time_limit INTEGER,
    nodes INTEGER NOT NULL,
    cpus INTEGER NOT NULL,
    gpus INTEGER NOT NULL,
    memory_mb INTEGER NOT NULL,
    node_list TEXT,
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
    -- Null while it runs.
    ended INTEGER,
    record BLOB NOT NULL,
    -- The rest repeats parts of the record, for the views alone.
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    exit_code INTEGER,
    exit_signal INTEGER,
    started INTEGER NOT NULL,
    nodes INTEGER NOT NULL,
    tasks INTEGER NOT NULL,
    cpus INTEGER NOT NULL,
    node_list TEXT NOT NULL,
    cpu_micros INTEGER,
    peak_memory_bytes INTEGER,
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
    -- Its hash.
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
CREATE TABLE authority (id INTEGER PRIMARY KEY, key BLOB NOT NULL, certificate BLOB NOT NULL) STRICT;
CREATE TABLE credentials (id INTEGER PRIMARY KEY, record BLOB NOT NULL) STRICT;
CREATE TABLE invitations (digest BLOB PRIMARY KEY, record BLOB NOT NULL) STRICT;
-- How often each user's tokens for the REST interface have been revoked.
CREATE TABLE token_generations (uid INTEGER PRIMARY KEY, generation INTEGER NOT NULL) STRICT;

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

-- The views that docs/store.md describes. TIMESTAMP_OF becomes each engine's own expression.
CREATE VIEW job_history AS SELECT
    id AS job_id, attempt, array_id, task AS array_task, uid, user_name, account, qos,
    partitions AS partition, name, state, exit_code, exit_signal,
    TIMESTAMP_OF[submitted] AS submit_time,
    TIMESTAMP_OF[started] AS start_time,
    TIMESTAMP_OF[nullif(ended, 9223372036854775807)] AS end_time,
    elapsed AS elapsed_seconds, time_limit AS time_limit_seconds,
    nodes, cpus, gpus, memory_mb, node_list
FROM jobs;

CREATE VIEW step_history AS SELECT
    job AS job_id, attempt,
    CASE step WHEN -1 THEN 'batch' ELSE CAST(step AS TEXT) END AS step_id,
    name, state, exit_code, exit_signal,
    TIMESTAMP_OF[started] AS start_time,
    TIMESTAMP_OF[ended] AS end_time,
    ended / 1000 - started / 1000 AS elapsed_seconds,
    nodes, tasks, cpus, node_list,
    CAST(cpu_micros AS DOUBLE PRECISION) / 1e6 AS cpu_seconds, peak_memory_bytes
FROM steps WHERE step >= -1;
