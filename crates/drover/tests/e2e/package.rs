//! What `scripts/package` makes of this build, unpacked and never installed.

use std::path::Path;

use crate::harness::{Cluster, lacks_program, source};

const PROGRAM: &str = "#include <tm.h>
int main(void) { struct tm_roots roots; return tm_init(0, &roots) || roots.tm_nnodes != 2; }\n";

/// With nothing of Drover's on `PATH` but what is beneath `prefix`.
fn runs_jobs(cluster: &Cluster, prefix: &str) {
    let line = format!(
        r#"set -e; PATH=$PWD/{prefix}/lib/drover/bin:$PWD/{prefix}/bin:/usr/bin:/bin
        cc -o program $(pbs-config --cflags) program.c $(pbs-config --libs)
        drover up --dir "$CLUSTER" --nodes 2 --cpus 1 --memory 1000
        sbatch -Q --wait -o out {prefix}/share/doc/drover/examples/hello.sbatch
        qsub -l nodes=2 -W block=true -- "$PWD/program" >/dev/null
        realpath --relative-to=. "$CLUSTER"/commands/{{sbatch,pbs-tm/lib/libpbs.so.0}}
        drover down"#
    );
    let used = format!("{prefix}/bin/drover\n{prefix}/lib/drover/lib/libdrover_tm.so");
    assert_eq!(cluster.output(&line), used);
    assert!(cluster.output("cat out && rm out").starts_with("Hello from job"));
}

#[test]
fn both_packages_run_jobs_from_anywhere_and_displace_nothing_of_slurms() {
    if lacks_program("dpkg-shlibdeps") || lacks_program("systemd-analyze") {
        return;
    }
    let cluster = Cluster::not_started();
    let build = Path::new(env!("CARGO_BIN_EXE_drover")).parent().unwrap().display();
    let script = source("scripts/package");
    cluster.output(&format!("'{}' --from '{build}' --output made", script.display()));
    cluster.output("dpkg-deb -x made/drover_*.deb root; tar -xf made/*.tar.gz; mv drover-* moved");
    cluster.write("program.c", PROGRAM);
    runs_jobs(&cluster, "root/usr");
    runs_jobs(&cluster, "moved");

    assert_eq!(cluster.output("find root moved -xtype l -o -lname '/*'"), "");
    assert_eq!(cluster.output("find root ! -type d ! -path '*drover*'"), "");
    assert_eq!(cluster.output("ls root/usr/bin; ls root/usr/lib"), "drover\ndrover\nsystemd");
    let shared =
        "cd root/usr/share; ls man/man1/drover-sbatch.1.gz man/man5/* {bash*,fish,zsh}/*/*";
    assert_eq!(cluster.output(shared).lines().count(), 5);

    // `scripts/test-cgroup-v2 --package` runs the units.
    let verify = r#"cd root/usr/lib/systemd/system && sed -i "s,/usr/bin/drover,$OLDPWD/root&," * &&
        grep -lx KillMode=process * | wc -l && systemd-analyze verify --man=no ./*"#;
    let verified = cluster.run(verify);
    assert_eq!((verified.status, verified.stdout.trim()), (0, "3"), "{verified:?}");
    assert!(!verified.stderr.contains("drover"), "{verified:?}");
}
