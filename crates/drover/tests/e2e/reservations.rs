//! Reservations and licences, beyond Slurm's recorded behaviour.

use crate::harness::{Cluster, OTHER_USER, USER, lacks_root};

const CREATE: &str = "scontrol create users=$(id -u)";

fn field(cluster: &Cluster, name: &str, key: &str) -> String {
    cluster.output(&format!("scontrol show res {name} | tr ' ' '\\n' | sed -n 's/^{key}=//p'"))
}

fn await_reason(cluster: &Cluster, job: u64, reason: &str) {
    cluster.await_output(&format!("squeue -h -j {job} -o %R"), &format!("({reason})"));
}

#[test]
fn only_jobs_that_end_in_time_start_before_maintenance() {
    let cluster = Cluster::start();
    cluster
        .output(&format!("{CREATE} res=works start=now+1hour duration=60 flags=maint nodes=ALL"));
    let long = cluster.submit("-t 120 --wrap true");
    let short = cluster.submit("-t 30 --wrap true");
    assert_eq!(cluster.finish(short, "State"), "COMPLETED");
    await_reason(&cluster, long, "ReqNodeNotAvail, Reserved for maintenance");
    assert!(cluster.output(&format!("drover why {long}")).contains("works"));
    cluster.output("scontrol delete res=works");
    assert_eq!(cluster.finish(long, "State"), "COMPLETED");
}

#[test]
fn a_reservation_begins_and_ends_by_itself_and_holds_the_jobs_that_it_leaves_waiting() {
    let cluster = Cluster::start();
    cluster.output(&format!("{CREATE} res=brief start=now+1day duration=60 nodes=n2"));
    let runs = cluster.submit("--reservation=brief --exclusive --wrap './gate runs'");
    let waits = cluster.submit("--reservation=brief --wrap true");
    await_reason(&cluster, runs, "Reservation");
    cluster.output("scontrol update res=brief start=now+2");
    cluster.await_gate("runs");
    cluster.output("scontrol update res=brief end=now+4");
    assert_eq!(cluster.finish(runs, "State,NodeList,Reservation"), "TIMEOUT|n2|brief");
    cluster.await_output("sinfo -T", "No reservations in the system");
    await_reason(&cluster, waits, "ReservationDeleted");
    cluster.output(&format!("scontrol release {waits}"));
    assert_eq!(cluster.finish(waits, "State,Reservation"), "COMPLETED|");
}

#[test]
fn reservations_and_their_deletion_outlast_a_crash() {
    let cluster = Cluster::start();
    cluster.output(&format!(
        "{CREATE} res=kept start=now duration=60 nodes=n1 flags=daily comment=why"
    ));
    cluster.output(&format!("{CREATE} res=gone start=now duration=60 nodes=n2"));
    cluster.output("scontrol delete res=gone");
    let before = cluster.output("scontrol show res");
    assert!(before.contains("kept") && !before.contains("gone"), "{before}");
    assert!(cluster.output("sinfo -hT").ends_with("     01:00:00  n1"));
    cluster.kill(&["controller"]);
    cluster.up("");
    assert_eq!(cluster.output("scontrol show res"), before);
    assert_eq!(cluster.output("srun --reservation=kept printenv SLURMD_NODENAME"), "n1");
}

#[test]
fn running_jobs_and_other_reservations_stand_in_the_way_unless_a_flag_says_otherwise() {
    let cluster = Cluster::start();
    let job = cluster.submit("-w n1 -t 30 --wrap './gate a'");
    cluster.await_gate("a");
    cluster.output("scontrol update node=n2 state=drain reason=fan");
    let soon = format!("{CREATE} start=now+10minutes duration=10");
    cluster.run(&format!("{soon} res=a nodes=n1")).failed_saying(&format!("job {job} may still"));
    cluster.output(&format!("{soon} res=a nodecnt=2"));
    assert_eq!(field(&cluster, "a", "Nodes"), "n[3-4]");
    cluster.run(&format!("{soon} res=b nodecnt=1")).failed_saying("Requested nodes are busy");
    cluster.output(&format!("{soon} res=b nodecnt=1 flags=ignore_jobs"));
    assert_eq!(field(&cluster, "b", "Nodes"), "n1");

    cluster.output(&format!("{CREATE} res=c start=2090-01-09T10:00 duration=60 nodes=n1"));
    let daily = format!("{CREATE} res=d duration=60 nodes=n1 flags=daily");
    cluster.run(&format!("{daily} start=2089-01-01T10:59")).failed_saying("reservation c has n1");
    cluster.output(&format!("{daily} start=2089-01-01T11:00"));
    cluster.run("scontrol update res=c duration+=1").failed_saying("reservation d has n1");
    cluster.output("scontrol update res=c duration+=1 flags+=maint");
    cluster.output("scontrol update res=d skip");
    assert_eq!(field(&cluster, "d", "StartTime"), "2089-01-02T11:00:00");
}

#[test]
fn a_reservation_is_for_its_users_groups_and_accounts_alone() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start();
    let submit = |uid, options: &str| {
        cluster.run_as(
            uid,
            &format!("sbatch --parsable -b now+60 --reservation=r {options} --wrap true"),
        )
    };
    let denied = "Access denied to requested reservation";
    cluster.output(&format!("scontrol create res=r start=now duration=60 nodes=n1 users={USER}"));
    cluster.run_as(USER, "scontrol delete res=r").failed_saying("only an administrator");
    submit(OTHER_USER, "").failed_saying(denied);
    let outside = cluster.run_as(OTHER_USER, "sbatch --parsable -H --wrap true").succeeded();
    let update = format!("scontrol update job={outside} reservation=r");
    cluster.run_as(OTHER_USER, &update).failed_saying(denied);
    let waiting = submit(USER, "").succeeded().parse().unwrap();

    cluster.output(&format!("scontrol update res=r users=-{USER} accounts=physics"));
    await_reason(&cluster, waiting, "ReservationDeleted");
    submit(USER, "-A physics").failed_saying(denied);
    submit(OTHER_USER, "-A art").failed_saying(denied);
    submit(OTHER_USER, "-A physics").succeeded();

    cluster.output(&format!("scontrol update res=r users= accounts= groups={USER}"));
    submit(USER, "").succeeded();
    submit(OTHER_USER, "").failed_saying(denied);
    cluster.output(&format!("scontrol update res=r groups+={OTHER_USER}"));
    submit(OTHER_USER, "").succeeded();

    cluster.output(
        "sacctmgr -i add account science,art && sacctmgr -i add account optics parent=science",
    );
    cluster.output(&format!("sacctmgr -i add user $(id -nu {USER}) account=optics,art"));
    cluster.output("scontrol update res=r groups= accounts=Science");
    submit(USER, "-A optics").succeeded();
    submit(USER, "-A art").failed_saying(denied);
}

#[test]
fn what_a_reservation_cannot_do_is_refused_by_name() {
    let cluster = Cluster::start();
    for (words, phrase) in [
        ("nodes=n1 flags=flex", "the flag flex is not supported"),
        ("nodes=n1 corecnt=2", "corecnt is not supported"),
        ("nodes=n1 colour=red", "Unknown parameter colour"),
        ("nodes=n1 duration=0", "above zero"),
        ("nodes=n1 endtime=now+5", "not both"),
        ("nodes=n1 flags=daily,weekly", "not both"),
        ("nodes=n1 flags=daily duration=2-0", "between its repeats"),
        ("nodes=n1 users=root,-daemon", "before all of the names"),
        ("nodes=n1 res='a b'", "cannot name a reservation"),
        ("nodes=n1 features=ssd", "lacks its features"),
        ("nodecnt=5", "allow 4"),
        ("partition=nowhere", "Invalid partition name"),
        ("", "must be specified"),
    ] {
        cluster.run(&format!("{CREATE} res=r start=now duration=5 {words}")).failed_saying(phrase);
    }
    cluster.run("scontrol create PartitionName=p").failed_saying("from the configuration");
    assert_eq!(cluster.output("scontrol show res"), "No reservations in the system");
}

#[test]
fn jobs_wait_for_licences_and_give_them_back() {
    let cluster = Cluster::configured("licences = { MatLab = 3, 'ansys@server' = 1 }");
    for (list, phrase) in
        [("maple", "no licence maple"), ("matlab:2,matlab:2", "only 3"), ("a:b", "NAME:COUNT")]
    {
        let ran = cluster.run(&format!("sbatch -L {list} --wrap true"));
        assert!(ran.stderr.contains("Invalid license specification"), "{ran:?}");
        ran.failed_saying(phrase);
    }
    let script = "'echo $SLURM_JOB_LICENSES; ./gate a'";
    let holder = cluster.submit(&format!("-L matlab,ansys@server,matlab -o log --wrap {script}"));
    cluster.await_gate("a");
    assert_eq!(cluster.read("log"), "MatLab:2,ansys@server:1\n");
    let [waits, modest] = [(); 2].map(|()| cluster.submit("--licenses=matlab:3 --wrap true"));
    await_reason(&cluster, waits, "Licenses");
    assert_eq!(cluster.output("squeue -h -L ansys@server -o %i"), holder.to_string());
    assert_eq!(
        cluster.output("scontrol show lic matlab"),
        "LicenseName=MatLab\n    Total=3 Used=2 Free=1 Reserved=0 Remote=no"
    );
    cluster.output(&format!("scontrol update job={modest} licenses="));
    assert_eq!(cluster.finish(modest, "State,Licenses"), "COMPLETED|");
    cluster.await_state(waits, "PENDING");
    cluster.open_gate("a");
    assert_eq!(cluster.finish(waits, "State,Licenses"), "COMPLETED|MatLab:3");
}
