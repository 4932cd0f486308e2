-- Who leads, and until when by the database's clock. A copy of the store carries none of this.
ALTER TABLE cluster ADD lease_holder BYTEA, ADD lease_expires TIMESTAMPTZ;
-- The cluster whose nodes have the jobs, in words.
ALTER TABLE cluster ADD owner TEXT;

CREATE TABLE controllers (name TEXT PRIMARY KEY, record BYTEA NOT NULL, seen TIMESTAMPTZ NOT NULL);
