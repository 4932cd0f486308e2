//! Controllers on `head` and `spare`, with the database on `n2`.

use rustix::process::Signal;

use crate::harness::{Hosts, Postgres, PostgresOptions, USER, lacks_hosts};

const LEADER: &str = r#"drover status | sed -n 's/^controller .* on \([a-z]*\),.*/\1/p'"#;

struct Site {
    hosts: Hosts,
    _postgres: Postgres,
}

impl Site {
    /// `n1` joins before there is a standby, and is never told of it but by the leader.
    fn start(toml: &str) -> Self {
        let hosts = Hosts::bare();
        let netns = hosts.door("n2").iter().take(3).collect::<std::path::PathBuf>().join("ns/net");
        let (listen, netns) = (Some(&*Hosts::address("n2").leak()), Some(netns));
        let postgres =
            Postgres::start_with(PostgresOptions { listen, netns, ..Default::default() });
        let common = format!("store = '{}'\n{toml}", postgres.url());
        hosts.configure(&common);
        hosts.start_daemon("head");
        hosts.await_output("head", LEADER, "head");
        hosts.join("n1", &hosts.token("")).succeeded();
        hosts.start_daemon("n1");
        hosts.await_output("head", "sinfo -h -o '%N %T'", "n1 idle");
        hosts.files.write("spare.toml", format!("controller = 'spare'\n{common}"));
        hosts.start_as(0, "spare", "spare", "drover controller --config spare.toml");
        hosts.await_output("spare", "drover status | grep -c '^standby .* on spare$'", "1");
        Self { hosts, _postgres: postgres }
    }
}

#[test]
fn agents_login_nodes_and_joiners_find_the_leader_by_themselves() {
    if lacks_hosts() {
        return;
    }
    let Site { hosts, .. } = &Site::start("");
    let token = hosts.output("spare", "drover token --role login");
    let attached = hosts.spawn_as(USER, "spare", "srun sh -c './gate first; echo bye'");
    hosts.files.await_gate("first");

    hosts.stop_daemon("head", Signal::KILL);
    hosts.join("login", &token).succeeded();
    hosts.start_daemon("login");
    hosts.files.open_gate("first");
    assert_eq!(attached.wait().succeeded(), "bye");
    hosts.await_output("login", LEADER, "spare");
    hosts.stop_daemon("n1", Signal::KILL);
    hosts.start_daemon("n1");
    assert_eq!(hosts.run_as(USER, "login", "srun hostname").succeeded(), "n1");

    hosts.start_daemon("head");
    hosts.await_output("head", LEADER, "spare");
    hosts.signal("spare", Signal::STOP);
    assert_eq!(hosts.run_as(USER, "login", "srun hostname").succeeded(), "n1");
    hosts.signal("spare", Signal::CONT);
    hosts.await_output("spare", LEADER, "head");
    assert_eq!(hosts.output("spare", "sacct -anXPD -o State | xargs"), ["COMPLETED"; 3].join(" "));
}

#[test]
fn a_leader_that_is_cut_off_from_the_database_or_from_the_nodes_is_replaced() {
    if lacks_hosts() {
        return;
    }
    let Site { hosts, .. } = &Site::start("lease = 20");
    let job = hosts.output("head", "sbatch --parsable --wrap './gate job'");
    hosts.files.await_gate("job");

    hosts.cut_between("head", "n2");
    assert_eq!(hosts.output("head", "srun hostname"), "n1");
    assert_eq!(hosts.output("head", LEADER), "spare");
    hosts.reconnect("head");
    hosts.await_output("head", "drover status | grep -c '^standby .*[0-9] on head$'", "1");

    hosts.cut_between("spare", "n1");
    hosts.files.open_gate("job");
    hosts.await_output("spare", LEADER, "head");
    hosts.await_output("spare", &format!("sacct -nXPD -j {job} -o State"), "COMPLETED");
}
