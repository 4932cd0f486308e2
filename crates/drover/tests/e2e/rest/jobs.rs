//! Submitting, listing, cancelling and saving jobs over HTTP.

use serde_json::{Value, json};

use super::{Served, assert_refused};
use crate::harness::{Cluster, wait_until};

/// One field of every entry of a list, over all of its pages.
#[track_caller]
fn paged(served: &Served, path: &str, list: &str, field: &str) -> String {
    let (mut found, mut after) = (Vec::new(), String::new());
    loop {
        let page = served.get(&format!("{path}{after}"));
        let entries = page[list].as_array().unwrap().iter();
        found.extend(entries.map(|entry| entry[field].as_str().unwrap().to_owned()));
        let Some(next) = page["next"].as_str() else { return found.join(" ") };
        after = format!("&after={next}");
    }
}

#[test]
fn a_script_runs_with_its_directives_options_arguments_and_variables() {
    // An ordinary user's cluster, whose server cannot change its identity.
    let served = Served::on(Cluster::personal(), "", "");
    let script = "#!/bin/sh\r\n#SBATCH -N2 -J early -o out\r\n\
        echo \"$1|$GREETING|$SLURM_JOB_NAME|$SLURM_NNODES|$(umask)|$(srun echo x | wc -l)\"\r\n\
        #SBATCH -N1\r\nexit 3\r\n";
    let body = json!({
        "script": script,
        "options": ["-J", "late"],
        "arguments": ["two words"],
        "environment": {"GREETING": "a=b"},
        "working_directory": served.cluster.path(""),
    });
    let (status, answer) = served.post(&served.token, "/v1/jobs", &body, "");
    assert_eq!((status, &answer["job_id"]), (201, &json!(1)), "{answer}");
    assert!(answer["warnings"][0].as_str().unwrap().starts_with("#SBATCH on line 4 is ignored"));
    assert_eq!(served.cluster.finish(1, "State"), "FAILED");
    assert_eq!(served.cluster.read("out"), "two words|a=b|late|2|0022|2\n");
    let job = served.get("/v1/jobs/1");
    let fields = ["state", "exit_code", "nodes", "cpus"].map(|name| job[name].clone());
    assert_eq!(Value::from(fields.to_vec()), json!(["FAILED", 3, "n[1-2]", 2]));
}

#[test]
fn an_array_reads_as_completed_only_when_all_of_it_has() {
    let served = Served::start();
    let cluster = &served.cluster;
    let array =
        cluster.submit("-a 1-3 --wrap '[ $SLURM_ARRAY_TASK_ID != 2 ] || { ./gate two; exit 1; }'");
    let state = |job: String| served.get(&format!("/v1/jobs/{job}"))["state"].clone();
    cluster.await_gate("two");
    cluster.output(&format!("drover wait {array}_1 {array}_3"));
    assert_eq!(state(array.to_string()), "RUNNING");
    cluster.open_gate("two");
    assert_eq!(cluster.run(&format!("drover wait {array}")).status, 1);
    assert_eq!(state(array.to_string()), "FAILED");
    assert_eq!(
        state(format!("{array}_[1,3]").replace('[', "%5B").replace(']', "%5D")),
        "COMPLETED"
    );
}

#[test]
fn a_retry_with_the_same_key_makes_one_job_even_across_a_restart() {
    let served = Served::start();
    let body = json!({"script": "#!/bin/sh\ntrue", "options": ["--hold"]});
    let submit =
        |options| served.post(&served.token, "/v1/jobs", &body, options).1["job_id"].clone();
    let (one, other) = ("-H 'Idempotency-Key: one'", "-H 'Idempotency-Key: other'");
    assert_eq!([one, one, other, "", ""].map(submit), [1, 1, 2, 3, 4]);
    served.cluster.kill(&["controller"]);
    served.cluster.up("");
    assert_eq!([one, other].map(submit), [1, 2]);
    assert_eq!(served.cluster.output("squeue -h -o %i | wc -l"), "4");
}

#[test]
fn a_bad_submission_is_refused_with_its_cause_and_reads_no_file() {
    let served = Served::start();
    served.cluster.write("list", "n1");
    let list = served.cluster.path("list").display().to_string();
    let with = |line: &str| json!({"script": format!("#!/bin/sh\n#SBATCH {line}\ntrue")});
    for (body, phrase) in [
        (json!({}), "missing field `script`"),
        (json!({"script": "true"}), "must start with #!"),
        (json!({"script": "#!/bin/sh", "partition": "main"}), "unknown field `partition`"),
        (json!({"script": "#!/bin/sh", "options": ["stray"]}), "not an option"),
        (json!({"script": "#!/bin/sh", "options": ["--wrap=x"]}), "--wrap is not supported"),
        (json!({"script": "#!/bin/sh", "working_directory": "here"}), "absolute"),
        (json!({"script": "#!/bin/sh", "environment": {"A": "\0B=1"}}), "NUL"),
        (with("--nope"), "on line 2"),
        (with("-p nowhere"), "nowhere"),
        (with("-M elsewhere"), "only this cluster"),
        (with("--help"), "submit nothing"),
        (with("--test-only"), "--test-only is not supported"),
        (with("--wait"), "--wait is not supported"),
        (with(&format!("--nodelist={list}")), "reads no files"),
        (with(&format!("--nodefile={list}")), "reads no files"),
        (with(&format!("--export-file={list}")), "reads no files"),
    ] {
        assert_refused(served.post(&served.token, "/v1/jobs", &body, ""), 400, phrase);
    }
    let huge = json!({"script": "#".repeat(5 << 20)});
    assert_refused(served.post(&served.token, "/v1/jobs", &huge, ""), 413, "4 MiB");
    assert_eq!(served.get("/v1/cluster")["next_job_id"], 1);
}

#[test]
fn the_queue_the_history_and_the_nodes_come_in_pages() {
    let served = Served::start();
    let cluster = &served.cluster;
    cluster.output("sbatch --wait --wrap true; sbatch -H -a 1-5 --wrap true");
    cluster.output("for name in a b a; do sbatch -H -J $name --wrap true; done");
    let ids = |path: &str| paged(&served, path, "jobs", "id");
    assert_eq!(ids("/v1/jobs?limit=1"), "2_[1-5] 3 4 5");
    assert_eq!(ids("/v1/jobs?name=a&state=PD"), "3 5");
    assert_eq!(ids("/v1/jobs?state=revoked"), "");
    assert_eq!(ids("/v1/history?limit=2"), "1 2_[1-5] 3 4 5");
    assert_eq!(ids("/v1/history?state=completed&node=n[1-2]"), "1");
    assert_eq!(ids("/v1/history?until=1000"), "");
    assert_eq!(served.get("/v1/jobs/3")["reason"], "JobHeldUser");

    for job in ["2_[2-5]", "4"] {
        assert_eq!(served.ask(&served.token, &format!("/v1/jobs/{job}"), "-X DELETE").0, 204);
    }
    assert_eq!(ids("/v1/jobs?limit=10000"), "2_1 3 5");
    cluster.output("scontrol update NodeName=n2 State=drain Reason=fan");
    assert_eq!(paged(&served, "/v1/nodes?limit=1", "nodes", "state"), "idle drained");
    assert_eq!(served.get("/v1/nodes")["nodes"][1]["reason"], "fan");

    for (path, options, status, phrase) in [
        ("/v1/jobs/99", "", 404, "never been"),
        ("/v1/jobs/99", "-X DELETE", 404, "99"),
        ("/v1/jobs/1", "-X DELETE", 409, "finished"),
        ("/v1/jobs/x", "", 400, "not a job id"),
        ("/v1/jobs?limit=0", "", 400, "limit"),
        ("/v1/jobs?after=x", "", 400, "after"),
        ("/v1/jobs?colour=red", "", 400, "colour"),
        ("/v1/jobs?from=1", "", 400, "/v1/history"),
        ("/v1/history?state=runing", "", 400, "runing"),
        ("/v1/nodes", "-X PUT", 405, "openapi.json"),
        ("/v2", "", 404, "openapi.json"),
    ] {
        assert_refused(served.ask(&served.token, path, options), status, phrase);
    }
    let padded = |kib: usize| format!("-H 'Padding: {}'", "x".repeat(kib << 10));
    assert_eq!([63, 65].map(|kib| served.fetch("", "/", &padded(kib)).0), [200, 431]);
    assert!(served.fetch("", "/v1/nodes", "-i -X PUT").1.contains("allow: GET"));
}

#[test]
fn jobs_with_long_texts_make_short_pages() {
    let served = Served::start();
    let long = "x".repeat(4000);
    served.cluster.output(&format!("sbatch -H -a 1-150 -J {long} --comment {long} --wrap true"));
    // Each task that is changed alone gets a record of its own.
    served.cluster.output("seq -f 'update JobId=1_%g Nice=1' 150 | scontrol >/dev/null");
    let first = served.get("/v1/jobs")["jobs"].as_array().unwrap().len();
    assert!((100..150).contains(&first), "{first}");
    assert_eq!(paged(&served, "/v1/jobs?", "jobs", "id").split(' ').count(), 150);
}

#[test]
fn a_job_is_saved_and_vacated() {
    let served = Served::start();
    let script =
        "trap 'scontrol checkpoint complete' USR1; touch ready; while :; do sleep 0.1; done";
    served.cluster.submit(&format!("--checkpoint-signal=B:USR1 --wrap \"{script}\""));
    wait_until("the job is ready", || served.cluster.path("ready").exists());
    let path = "/v1/jobs/1/checkpoints";
    assert_eq!(
        served.ask(&served.token, path, "-X POST"),
        (202, json!({"job_id": 1, "number": 1}))
    );
    wait_until("it is saved", || served.get(path)["checkpoints"][0]["number"] == 1);
    assert_eq!(served.post(&served.token, path, &json!({"then": "vacate"}), "").0, 202);
    served.cluster.await_state(1, "PENDING");
    let last = &served.get(path)["saves"][1];
    assert_eq!([&last["number"], &last["error"]], [&json!(2), &Value::Null]);
    let states = paged(&served, "/v1/history?attempts=true&limit=1", "jobs", "state");
    assert_eq!(states, "REQUEUED PENDING");
}

#[test]
fn every_operation_that_is_described_is_served_and_needs_a_token() {
    let served = Served::start();
    let (status, description) = served.ask("", "/openapi.json", "");
    assert_eq!(status, 200);
    let mut operations = 0;
    for (path, methods) in description["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let options = format!("-X {}", method.to_uppercase());
            assert_refused(served.ask("", &path.replace("{job}", "1"), &options), 401, "token");
            operations += 1;
        }
    }
    assert_eq!(operations, 11);
    for reference in description.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(description["components"]["schemas"][name].is_object(), "{name}");
    }
}
