//! The live view, in a real terminal.

use super::Terminal;
use crate::harness::{Cluster, lacks_program, wait_until};

#[test]
fn the_view_follows_the_cluster_and_shows_a_jobs_output_history_and_why() {
    if lacks_program("tmux") {
        return;
    }
    let cluster = Cluster::start();
    let terminal = Terminal::running(&cluster, "drover top");
    let screen = terminal.await_line(&["q quit"]);
    assert!(screen.contains("n4") && screen.contains("No job is running"));
    assert!(!screen.contains('▁'), "nothing has been measured");

    let script = r"printf '\033]2;taken\007\033[2J\033[31mhello\n10%%\r90%%\n'; ./gate a; echo bye";
    cluster.script("job", &format!("#!/bin/sh\n{script}\n"));
    let job = cluster.submit("-J $'\\e[7mx' job");
    terminal.await_line(&[r"\u{1b}[7m", "running", "n1", "▁"]);
    cluster.submit(&format!("-J sequel -d afterany:{job} -H --wrap true"));
    terminal.await_line(&["sequel", "JobHeldUser"]);
    cluster.output("scontrol update node=n4 state=drain reason=fan");
    terminal.await_line(&["n4", "drained", "fan"]);

    terminal.press("Tab Enter");
    terminal.await_line(&["(sequel) is waiting"]);
    terminal.press("Left BTab Enter");
    terminal.await_line(&["has been running on n1"]);
    terminal.await_line(&["started on n1"]);
    let screen = terminal.await_line(&["90%"]);
    assert!(screen.contains("\n hello\n 90%\n"), "{screen}");
    assert_ne!(terminal.tmux("display -p '#{pane_title}'"), "taken");

    cluster.kill(&["controller"]);
    terminal.await_line(&["the controller does not answer"]);
    cluster.open_gate("a");
    cluster.up("");
    terminal.await_line(&["bye"]);
    terminal.await_line(&["ended: completed"]);
    terminal.press("q");
    assert!(!terminal.await_line(&["left as it was, with status 0"]).contains("History"));
}

#[test]
fn any_size_of_window_will_do_and_every_way_out_restores_the_terminal() {
    if lacks_program("tmux") {
        return;
    }
    let cluster = Cluster::start();
    cluster.submit("-J 日本語の長い名前です --wrap 'echo 日本語; ./gate a'");
    cluster.output("for i in $(seq 30); do sbatch -Q -H -J held$i --wrap true; done");
    let top = |name| format!("sh -c 'echo $$ >{name}; exec drover top'");
    let terminal = Terminal::running(&cluster, &format!("{} && {}", top("first"), top("pid")));
    terminal.await_line(&["Queue", "of 30"]);
    terminal.press("Tab End");
    terminal.await_line(&["▌", "held30"]);
    terminal.press("BTab");
    for (keys, title) in [("Enter", "job 1"), ("Left", "4 nodes")] {
        terminal.press(keys);
        for (columns, rows) in [(1, 1), (2, 30), (3, 3), (200, 1), (20, 5), (61, 16), (200, 60)] {
            terminal.tmux(&format!("resize-window -x {columns} -y {rows}"));
            // Some of these show nothing by which to know a new frame.
            let written = || cluster.output("grep wchar /proc/$(cat first)/io");
            let before = written();
            wait_until("it draws", || written() != before);
        }
        terminal.await_line(&[title]);
    }
    terminal.await_line(&["held1 "]);
    terminal.press("/ held27 Enter");
    wait_until("one job is left", || !terminal.await_line(&["held27", "Held"]).contains("held1 "));
    terminal.press("C-c");
    wait_until("the second view starts", || cluster.read("pid").ends_with('\n'));
    terminal.await_line(&["held1 "]);
    cluster.output("kill $(cat pid)");
    terminal.await_line(&["left as it was, with status 0"]);
}

#[test]
fn without_a_terminal_it_prints_one_frame_with_what_could_be_measured() {
    if lacks_program("cc") {
        return;
    }
    let cluster = Cluster::not_started();
    cluster.write("nvml.c", include_str!("../nvml.c"));
    cluster.output("cc -shared -fPIC -o libnvidia-ml.so.1 nvml.c");
    cluster.output(
        "LD_LIBRARY_PATH=$PWD drover up --dir \"$CLUSTER\" --nodes 1 --cpus 2 --memory 2000",
    );
    let hoard = r#"python3 -c "import os; held = b'x' * (200 << 20); os.system('./gate a')""#;
    cluster.script("hoard", &format!("#!/bin/sh\n{hoard}\n"));
    cluster.submit("-G a100:1 hoard");
    cluster.submit("-G v100:1 -J silent --wrap './gate b'");
    ["a", "b"].into_iter().for_each(|gate| cluster.await_gate(gate));
    let mut frame = String::new();
    wait_until("both jobs are sampled", || {
        frame = cluster.output("drover top");
        frame.contains("73%") && !frame.contains("of 2 jobs")
    });
    assert!(!frame.contains('\x1b'));
    let row = |name| frame.lines().find(|line| line.contains(name)).unwrap();
    assert!(row("hoard").contains("73%") && !row("silent").contains('%'), "{frame}");
    let megabytes = |word: &str| word.strip_suffix('M')?.parse::<u32>().ok();
    let memory = row("hoard").split(' ').find_map(megabytes).unwrap();
    assert!((200..260).contains(&memory), "{frame}");
}
