//! What the configuration file changes: partitions, features, weights and mail.

use crate::harness::{Cluster, source_text, wait_until};

fn example() -> Cluster {
    Cluster::configured(&source_text("examples/drover.toml"))
}

#[test]
fn partitions_choose_the_nodes_and_bound_the_time() {
    let cluster = example();
    assert_eq!(
        cluster.output("sinfo -h -o '%P %l %N'"),
        "short* 2:00:00 n[1-4]\nlong 7-00:00:00 n[3-4]"
    );
    let plain = cluster.submit("--wrap true");
    assert_eq!(cluster.finish(plain, "Partition,Timelimit,ReqMem"), "short|00:30:00|1G");
    let long = cluster.submit("-p long -N2 -t 3-0 --wrap true");
    assert_eq!(cluster.finish(long, "Partition,NodeList,Cluster"), "long|n[3-4]|lab");
    cluster.run("sbatch -p long -N3 --wrap true").failed_saying("long");
    cluster.run("sbatch -p main --wrap true").failed_saying("main");
}

#[test]
fn constraints_choose_by_feature_and_light_nodes_go_first() {
    let cluster = Cluster::configured(
        "[[nodes]]\nnames = 'n[1-3]'\nweight = 5\n\
         [[nodes]]\nnames = 'n[2-3]'\nfeatures = ['fast']\n\
         [[nodes]]\nnames = 'n[3-4]'\nfeatures = ['ssd']\n",
    );
    let nodes =
        |options: &str| cluster.output(&format!("srun {options} printenv SLURM_NODELIST | uniq"));
    assert_eq!(nodes(""), "n4");
    assert_eq!(nodes("-N2 -C fast"), "n[2-3]");
    assert_eq!(nodes("-C 'fast&ssd'"), "n3");
    assert_eq!(nodes("-N3 -C 'fast|ssd'"), "n[2-4]");
    cluster.run("sbatch -C gold --wrap true").failed_saying("gold");
}

#[test]
fn a_mistake_names_its_line_and_changes_nothing() {
    let cluster = Cluster::not_started();
    cluster.write("bad.toml", "name = 'lab'\n\nkill_wiat = 5\n");
    let up = "drover up --dir $CLUSTER --nodes 1 --config bad.toml";
    cluster.run(up).failed_saying("bad.toml: line 3: unknown field `kill_wiat`");
    assert_eq!(cluster.processes(), []);

    cluster.up("--nodes 1");
    let controller = cluster.pid("controller");
    cluster.run(up).failed_saying("line 3");
    assert_eq!(cluster.pid("controller"), controller);
}

#[test]
fn a_new_configuration_applies_under_running_work_and_is_remembered() {
    let cluster = Cluster::start();
    let attached = cluster.spawn("srun sh -c './gate a; echo survived'");
    cluster.await_gate("a");
    cluster.write("new.toml", "[[partition]]\nname = 'main'\n[[partition]]\nname = 'extra'\n");
    cluster.up("--config new.toml");
    assert_eq!(cluster.output("sinfo -h -o %P"), "main*\nextra");
    cluster.open_gate("a");
    assert_eq!(attached.wait().succeeded(), "survived");

    cluster.output("rm new.toml && drover down && drover up");
    assert_eq!(cluster.output("sinfo -h -o %P"), "main*\nextra");
}

#[test]
fn mail_goes_to_the_mail_program_for_the_events_asked_for() {
    let cluster = Cluster::not_started();
    let inbox = cluster.path("inbox");
    cluster.script("mail", &format!("#!/bin/sh\necho \"$#|$1|$3|$2\" >>'{}'\n", inbox.display()));
    cluster.write("drover.toml", format!("mail_program = '{}'", cluster.path("mail").display()));
    cluster.up("--nodes 1 --config drover.toml");

    cluster.output("sbatch --wait -J quiet --mail-type=FAIL --wrap true");
    cluster.output(
        "sbatch --wait -J good --mail-type=BEGIN,END --mail-user=ada@example.org --wrap true",
    );
    cluster
        .run("sbatch --wait -J '$(touch injected)' --mail-type=FAIL --mail-user=bo --wrap false");
    wait_until("three messages are sent", || cluster.read("inbox").lines().count() >= 3);

    let inbox = cluster.read("inbox");
    let sent = |start: &str, words: [&str; 2]| {
        inbox
            .lines()
            .any(|line| line.starts_with(start) && words.iter().all(|word| line.contains(word)))
    };
    assert!(sent("3|-s|ada@example.org|", ["Name=good", "Began"]), "{inbox}");
    assert!(sent("3|-s|ada@example.org|", ["Name=good", "COMPLETED"]), "{inbox}");
    assert!(sent("3|-s|bo|", ["$(touch injected)", "FAILED"]), "{inbox}");
    assert_eq!(inbox.lines().count(), 3, "{inbox}");
}
