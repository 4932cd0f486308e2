//! The database is down or frozen, or a commit goes unanswered.

use super::*;

const IN_DOUBT: &str = "may have been carried out";

/// Has the commit of the next submit run `statement` before it takes effect.
fn at_next_commit(pair: &Pair, statement: &str) {
    pair.postgres.sql(&format!(
        "DROP SEQUENCE IF EXISTS commits; CREATE SEQUENCE commits;
         DROP FUNCTION IF EXISTS meddle CASCADE;
         CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('commits') = 1 THEN PERFORM {statement}; END IF; RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER meddle AFTER INSERT ON receipts INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION meddle()"
    ));
}

fn await_meddling(pair: &Pair) {
    let query = "SELECT is_called FROM commits";
    wait_until("the commit has begun", || pair.postgres.sql(query).trim() == "t");
}

#[test]
fn a_submit_whose_commit_goes_unanswered_makes_one_job() {
    let pair = Pair::start("");
    at_next_commit(&pair, "pg_terminate_backend(pg_backend_pid()), pg_sleep(1)");
    let lost = pair.submit("--hold -J lost --wrap true");
    await_meddling(&pair);

    let [leader, _] = pair.controllers();
    at_next_commit(&pair, "pg_sleep(1)");
    let submit = pair.spawn("sbatch --parsable --hold -J kept --wrap true");
    await_meddling(&pair);
    signal(leader, Signal::KILL);
    let kept = submit.wait().succeeded();
    assert_eq!(pair.output("squeue -h -S i -o '%i %j'"), format!("{lost} lost\n{kept} kept"));
}

/// A submit fails after 10 s, by when the nodes' leases have run out.
fn work_outlasts_an_outage(begin: fn(&Postgres), end: fn(&Postgres)) {
    let pair = Pair::start("lease = 4");
    let controllers = pair.controllers();
    let script = "--wrap './gate batch; srun echo step$SLURM_RESTART_COUNT'";
    let batch = pair.submit(&format!("-o batch.out {script}"));
    let attached = pair.spawn("srun sh -c './gate srun; echo bye; exit 3'");
    ["batch", "srun"].iter().for_each(|gate| pair.await_gate(gate));
    let queued = pair.submit(&format!("-d afterok:{batch} --wrap true"));
    at_next_commit(&pair, "pg_sleep(60)");
    let unanswered = pair.spawn("sbatch --hold -J unanswered --wrap true");
    await_meddling(&pair);

    begin(&pair.postgres);
    ["batch", "srun"].iter().for_each(|gate| pair.open_gate(gate));
    pair.await_output("drover status --json | grep -c '\"problem\".*database'", "1");
    let refused = pair.run("sbatch -J refused --wrap true");
    assert!(!refused.stderr.contains(IN_DOUBT), "{refused:?}");
    refused.failed_saying("database");
    unanswered.wait().failed_saying(IN_DOUBT);
    end(&pair.postgres);

    let attached = attached.wait();
    assert_eq!((attached.status, &*attached.stdout), (3, "bye\n"), "{attached:?}");
    assert_eq!(pair.finish(queued, "State"), "COMPLETED");
    assert_eq!(pair.output(&format!("sacct -nXPD -j {batch} -o State")), "COMPLETED");
    assert_eq!(pair.read("batch.out"), "step\n");
    assert_eq!(pair.output("sacct -nXP --name refused -o JobID"), "");
    assert!(pair.controllers().iter().all(|pid| controllers.contains(pid)), "one has exited");
}

#[test]
fn no_job_is_lost_while_the_database_is_down_and_submits_fail_clearly() {
    work_outlasts_an_outage(Postgres::kill, Postgres::start_again);
}

#[test]
fn no_job_is_lost_while_the_database_is_frozen_and_submits_fail_clearly() {
    work_outlasts_an_outage(Postgres::pause, Postgres::resume);
}
