//! What a sandbox must not change: the counting of a job's traffic, and the jobs that it submits.

use super::Saving;

/// Rank 1 connects to rank 0, and sends it 5 MB once the gate `send` is open.
const EXCHANGE: &str = r#"import os, socket, time
if os.environ["SLURM_PROCID"] == "0":
    peer = socket.create_server(("", 29500)).accept()[0]
    peer.send(b"x")
    while peer.recv(1 << 20):
        pass
else:
    while (peer := socket.socket()).connect_ex(("n1", 29500)):
        time.sleep(0.05)
    peer.recv(1)
    os.system("./gate send")
    peer.sendall(bytes(5_000_000))
"#;

#[test]
fn connections_that_were_restored_are_still_counted() {
    let Some(cluster) = Saving::start("") else { return };
    cluster.write("exchange.py", EXCHANGE);
    // The later step is on the sender's node, and ends before anything is sent.
    let script = "srun --overlap /usr/bin/python3 exchange.py &
        ./gate second; srun --overlap -N1 -n1 -r1 ./gate side; touch ended; wait $!";
    let job = cluster.submit_script("-N2 -w n1,n2", script);
    cluster.await_gate("send");
    cluster.open_gate("second");
    cluster.await_gate("side");
    cluster.migrate(job, "n[3-4]");
    cluster.open_gate("side");
    cluster.await_output("ls ended", "ended");
    cluster.open_gate("send");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    for row in [format!("{job}"), format!("{job}.0")] {
        let rows = format!("sacct -nP --noconvert -j {job} -o JobID,NetSent,NetRecv");
        let counts = cluster.output(&format!("{rows} | sed -n 's/^{row}|//p'"));
        let is_right = |count: &str| (5_000_000..7_500_000).contains(&count.parse().unwrap_or(0));
        assert!(counts.split('|').all(is_right), "{row}: {counts}");
    }
}

#[test]
fn programs_that_a_user_puts_at_the_sandboxs_path_on_the_node_are_never_run() {
    let Some(cluster) = Saving::start("") else { return };
    // The mount namespace is this test's own, and its agents share it.
    cluster.output("mount -t tmpfs shm /dev/shm");
    cluster.script("planted", "#!/bin/sh\necho planted\n");
    cluster.user(
        "for name in basename drover; do install -D planted /dev/shm/.drover/bin/$name; done",
    );
    let job = cluster.submit_script("", "sbatch --wait -o chained --wrap 'basename /genuine'");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("chained"), "genuine\n");
    let carried_out = cluster.user("DROVER_SOCKET=/dev/shm/.drover/door drover --version");
    assert!(carried_out.starts_with("drover"), "{carried_out}");
}
