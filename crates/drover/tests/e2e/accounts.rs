//! Accounts, limits and priorities, through `sacctmgr`, `sshare`, `sprio` and `sreport`.

use crate::harness::{Cluster, USER, lacks_root};

fn with_accounts() -> Cluster {
    let cluster = Cluster::start_with("--nodes 1 --cpus 4 --memory 4000");
    cluster.output("sacctmgr -i add account science && sacctmgr -i add account physics,chemistry parent=science");
    cluster.output("sacctmgr -i add user $(id -un) account=physics,chemistry && sacctmgr -i modify user $(id -un) set DefaultAccount=physics");
    cluster
}

#[test]
fn any_account_is_a_label_until_one_is_added() {
    let cluster = Cluster::start();
    let job = cluster.submit("-A Grant-7 --qos=fast --wrap true");
    assert_eq!(cluster.finish(job, "Account,QOS,State"), "Grant-7|fast|COMPLETED");
    assert_eq!(cluster.output("sacctmgr -n -s list user $(id -un) format=account; sshare -nU"), "");
    let report =
        "sreport -nP cluster AccountUtilizationByUser start=now-1hour end=now format=account";
    assert!(cluster.output(report).ends_with("Grant-7\nGrant-7"));

    cluster.run("sacctmgr add account physics").failed_saying("--immediate");
    cluster.output("echo y | sacctmgr add account physics");
    cluster
        .run("sbatch -A Grant-7 --wrap true")
        .failed_saying("Invalid account or account/partition combination");
    cluster.output("sacctmgr -i delete account physics && sbatch -A Grant-7 --wrap true");
}

#[test]
fn a_limit_is_named_explained_and_kept_through_a_restart() {
    let cluster = with_accounts();
    cluster.output("sacctmgr -i modify account science set GrpTRES=cpu=3 MaxSubmitJobs=2");
    let first = cluster.submit("-n2 --wrap './gate a'");
    let second = cluster.submit("-n2 --wrap true");
    cluster.await_gate("a");
    cluster.kill(&["controller"]);
    cluster.up("");
    cluster.await_output(&format!("squeue -h -j {second} -o '%a %r'"), "physics AssocGrpCpuLimit");
    let why = cluster.output(&format!("drover why {second}"));
    for phrase in [
        "account science may have 3 CPUs in use (GrpTRES)",
        &format!("by job {first}"),
        "at most 1 CPU",
    ] {
        assert!(why.contains(phrase), "{why}");
    }
    cluster.run("sbatch --wrap true").failed_saying("Job violates accounting/QOS policy");
    let other = cluster.submit("-A chemistry --wrap true");
    assert_eq!(cluster.finish(other, "State"), "COMPLETED");
    cluster.output("sacctmgr -i modify account science set GrpTRES=cpu=-1");
    assert_eq!(cluster.finish(second, "State"), "COMPLETED");
}

#[test]
fn a_partition_takes_its_limits_from_a_qos() {
    let cluster = Cluster::configured(
        "[[partition]]\nname = 'main'\n[[partition]]\nname = 'debug'\nqos = 'Debug'\n",
    );
    cluster.run("sbatch -p debug --wrap true").failed_saying("sacctmgr add qos debug");
    cluster.output("sacctmgr -i add qos debug MaxWall=10 MaxTRES=node=1");
    let fitting = cluster.submit("-p debug --wrap true");
    assert_eq!(cluster.finish(fitting, "Timelimit,QOS"), "00:10:00|normal");
    let wide = cluster.run("sbatch --parsable -p debug -N2 --wrap true");
    assert!(wide.stderr.contains("a job of QOS debug may have 1 node (MaxTRES)"), "{wide:?}");
    let wide = wide.succeeded();
    assert_eq!(cluster.output(&format!("squeue -h -j {wide} -o %r")), "QOSMaxNodePerJobLimit");
    cluster.output("scontrol update PartitionName=debug QOS=");
    assert_eq!(cluster.finish(wide, "State"), "COMPLETED");
}

#[test]
fn a_limit_on_gpus_holds_back_only_the_jobs_that_want_one() {
    let cluster = Cluster::configured("[[nodes]]\nnames = 'n[1-2]'\ngpus = 2\n");
    cluster.output("sacctmgr -i modify qos normal set MaxTRESPerUser=gres/gpu=2");
    cluster.submit("--gres=gpu:2 --wrap './gate a'");
    let second = cluster.submit("--gpus=1 --wrap true");
    assert_eq!(cluster.finish(cluster.submit("--wrap true"), "State"), "COMPLETED");
    assert_eq!(cluster.output(&format!("squeue -h -j {second} -o %r")), "QOSMaxGRESPerUser");
    cluster.run("srun --immediate --gpus=1 true").failed_saying("cannot start now");
    cluster.open_gate("a");
    assert_eq!(cluster.finish(second, "State"), "COMPLETED");
}

#[test]
fn the_configured_weights_decide_whether_size_counts() {
    let cluster = Cluster::configured("[priority]\nsize = 1600\nfavor_small = true\nage = 0\n");
    cluster.submit("-N4 --exclusive --wrap './gate a'");
    cluster.submit("-n12 --wrap true");
    cluster.submit("-n4 --nice=7 --wrap true");
    assert_eq!(cluster.output("sprio -w -h -o '%A %J'"), "0 1600");
    cluster.await_output("sprio -h -o '%Y %J %N'", "2147484048 400 0\n2147484841 1200 7");
}

#[test]
fn qos_and_then_fair_share_order_the_queue_and_the_reports_agree() {
    let cluster = with_accounts();
    cluster.output("sacctmgr -i add qos high priority=10");
    cluster.submit("-n4 --wrap './gate a'");
    cluster.await_gate("a");
    let submit = |options: &str| {
        cluster.submit(&format!("-n4 {options} --wrap 'echo $SLURM_JOB_ID >>order'"))
    };
    let [served, starved, urgent] =
        ["-A physics", "-A chemistry", "-A physics --qos=high"].map(submit);
    let expected = format!("{urgent}\n{starved}\n{served}");
    cluster.await_output("sprio -h -S -y -o %i", &expected);
    assert_eq!(
        cluster.output(&format!("sprio -h -j {urgent} -o '%Q %q %n %o'")),
        "100000 1.0000000 high physics"
    );
    cluster.await_output("sshare -nP -U -A physics -o RawUsage | grep -cv '^[0-7]$'", "1");
    cluster.open_gate("a");
    cluster.finish(served, "State");
    assert_eq!(cluster.read("order").trim(), expected);

    let total = "| awk '{ total += $1 } END { print total }'";
    let counted =
        cluster.output(&format!("sacct -nX -A physics -S now-1hour -o CPUTimeRAW {total}"));
    let report =
        "sreport -nP -t seconds user top start=now-1hour end=now accounts=physics format=used";
    assert_eq!(cluster.output(report), counted);
    let usage = "sshare -nP -A science -o RawUsage";
    let before = cluster.output(usage);
    assert!(before.parse::<u32>().unwrap() >= 7);
    cluster.kill(&["controller"]);
    cluster.up("");
    assert!(cluster.output(usage).parse::<u32>().unwrap().abs_diff(before.parse().unwrap()) <= 1);
    cluster.output("sacctmgr -i modify account science set RawUsage=0");
    assert_eq!(cluster.output(usage), "0");
}

#[test]
fn a_user_may_read_the_accounts_and_use_only_what_is_granted() {
    if lacks_root() {
        return;
    }
    let cluster = with_accounts();
    cluster.output("sacctmgr -i add qos high");
    cluster.run_as(USER, "sbatch --wrap true").failed_saying("belongs to no account");
    cluster
        .run_as(USER, "sacctmgr -i add user $(id -un) account=physics")
        .failed_saying("only an administrator");
    let name = cluster.run_as(USER, "id -un").succeeded();
    cluster.output(&format!("sacctmgr -i add user {name} account=physics"));
    assert_eq!(cluster.run_as(USER, "sshare -nUP -o account").succeeded(), "physics");
    cluster
        .run_as(USER, "sbatch --qos=high --wrap true")
        .failed_saying("Invalid qos specification");
    cluster.output(&format!("sacctmgr -i modify user {name} set qos+=high DefaultQOS=high"));
    let shown = cluster.run_as(USER, "srun printenv SLURM_JOB_ACCOUNT SLURM_JOB_QOS").succeeded();
    assert_eq!(shown, "physics\nhigh");
}

#[test]
fn what_sacctmgr_cannot_do_is_refused_by_name() {
    let cluster = with_accounts();
    for (command, phrase) in [
        ("add user ada account=physics partition=main", "every partition"),
        ("add account x parent=nowhere", "no account nowhere"),
        ("add qos x flags=NoDecay", "NoDecay is not offered"),
        ("modify account physics set MaxTRESPerUser=cpu=1", "Unknown option: MaxTRESPerUser"),
        ("modify account physics set GrpTRES=billing=5", "billing is not counted"),
        ("modify account physics set MaxJobs+=1", "only a list"),
        ("modify account physics set MaxJobs=many", "MaxJobs=many"),
        ("modify account physics MaxJobs=1", "put `set` before"),
        ("delete account", "which records"),
        ("delete account ''", "name is empty"),
        ("-r add account x", "--readonly"),
    ] {
        cluster.run(&format!("sacctmgr -i {command}")).failed_saying(phrase);
    }
    assert_eq!(
        cluster.output("sacctmgr -nP show account format=account | xargs"),
        "chemistry physics root science"
    );
}

#[test]
fn a_user_given_by_number_is_refused_with_the_name_to_write() {
    let ran =
        Cluster::start().run("sacctmgr -i add account art && sacctmgr -i add user 0 account=art");
    assert!(ran.status != 0 && ran.stderr.contains("number of the user root"), "{ran:?}");
}
