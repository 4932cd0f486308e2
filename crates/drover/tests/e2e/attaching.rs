//! `sattach` beside a step's own `srun`.

use crate::harness::{Cluster, OTHER_USER, USER, lacks_program, lacks_root};

#[test]
fn a_stalled_sattach_costs_srun_nothing_and_is_told_what_it_missed() {
    let cluster = Cluster::start();
    let job = cluster.submit("-o count --wrap 'srun sh -c \"echo start; ./gate flood; seq 5000000; ./gate end; echo last\" | wc -l'");
    cluster.await_gate("flood");
    let onlooker = cluster.spawn(&format!(
        "set -o pipefail; sattach {job}.0 | {{ read -r first; ./gate stalled; cat >seen; }}"
    ));
    cluster.await_gate("stalled");
    cluster.open_gate("flood");
    cluster.await_gate("end");
    cluster.open_gate("stalled");
    cluster.open_gate("end");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("count"), "5000002\n");
    let ran = onlooker.wait();
    assert!(ran.status == 0 && ran.stderr.contains("output is missing"), "{ran:#?}");
}

#[test]
fn a_step_outlives_its_sattach_which_outlives_the_daemons() {
    let cluster = Cluster::start();
    cluster.script(
        "echoes",
        "#!/bin/sh\necho up\nwhile read -r word && [ $word != bye ]; do echo $word; done\n",
    );
    cluster.output("mkfifo keys typing");
    let job = cluster.submit("-N2 -n4 -o log --wrap 'srun -l ./echoes <>keys'");
    cluster.await_output("grep -c up log", "4");

    let brief = format!(
        "echo one | sattach --input-filter 3 {job}.0 >/dev/null & until grep -q one log; do sleep 0.1; done; kill -9 $!"
    );
    cluster.output(&brief);
    let onlooker = cluster.spawn(&format!("sattach -l {job}.0 <>typing >seen"));
    cluster.await_output("grep -c up seen", "4");
    cluster.kill(&["controller", "n1", "n2"]);
    cluster.up("");
    cluster.output("echo two >keys");
    cluster.await_output("grep -c two seen", "4");
    cluster.output("echo bye >typing");
    onlooker.wait().succeeded();
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.output("grep -v 'up\\|two' log"), "3: one");
    assert_eq!(cluster.output("sort seen"), cluster.output("sort log"));
}

#[test]
fn sattach_shares_the_terminal_of_srun_pty() {
    if lacks_program("python3") {
        return;
    }
    let cluster = Cluster::start();
    cluster.script(
        "terminal",
        "#!/usr/bin/env python3\nimport pty, sys\nsys.exit(pty.spawn(sys.argv[1:]) >> 8)\n",
    );
    cluster.script(
        "asks",
        "#!/bin/sh\necho ready\nread -r word\n[ -t 0 ] && echo \"heard $word\"\nexit 4\n",
    );
    cluster.output("mkfifo keys typing");
    let srun = cluster.spawn("./terminal srun --pty ./asks <>keys >first");
    cluster.await_output("grep -c ready first", "1");
    cluster.run("sattach --pty 1.0").failed_saying("needs a terminal");
    let onlooker = cluster.spawn("./terminal sattach --pty 1.0 <>typing >second");
    cluster.await_output("grep -c ready second", "1");
    cluster.output("printf 'word\\r' >typing");
    assert_eq!((onlooker.wait().status, srun.wait().status), (4, 4));
    assert_eq!(cluster.output("cat first second | grep -c 'heard word'"), "2");
}

#[test]
fn only_the_owner_and_root_may_attach() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start();
    cluster.run_as(USER, "sbatch --wrap 'srun sh -c \"echo private; ./gate step\"'").succeeded();
    cluster.await_gate("step");
    let stranger = cluster.run_as(OTHER_USER, "sattach 1.0");
    assert_eq!(stranger.stdout, "");
    stranger.failed_saying("Access/permission denied");
    let peek = |file| {
        format!("sattach 1.0 >{file} & until grep -q private {file}; do sleep 0.1; done; kill $!")
    };
    cluster.run_as(USER, &peek("owner")).succeeded();
    cluster.output(&peek("root"));
    cluster.run("sattach 1.batch").failed_saying("tail -f");
    cluster.run("sattach --output-filter 1 1.0").failed_saying("has no task 1");
    cluster.open_gate("step");
    assert_eq!(cluster.finish(1, "State"), "COMPLETED");
}
