CREATE TABLE drover_format (version BIGINT NOT NULL);
INSERT INTO drover_format VALUES (0);

-- Every write begins with this, which gives no row.
-- FOR KEY SHARE holds off an update of `epoch`, which is a key,
-- until the write has ended, and lets updates of the other columns pass.
CREATE FUNCTION drover_fence(own BIGINT) RETURNS SETOF boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM cluster WHERE epoch = own FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE 'epoch % is over', own USING ERRCODE = 'DR001';
    END IF;
END $$;

-- Room on each page for a row's next version spares most updates the indexes.
ALTER TABLE jobs SET (fillfactor = 80);
ALTER TABLE steps SET (fillfactor = 80);
