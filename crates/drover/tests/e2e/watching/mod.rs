//! `drover events`, `logs`, `wait` and `top`.

mod events;
mod logs;
mod top;
mod wait;

use crate::harness::{Cluster, wait_until};

#[track_caller]
fn await_text(cluster: &Cluster, file: &str, text: &str) {
    wait_until(&format!("{file} has {text:?}"), || cluster.read(file).contains(text));
}

/// A terminal of 80 by 24, with a shell that runs one line and then says how the terminal was left.
struct Terminal<'a>(&'a Cluster);

impl<'a> Terminal<'a> {
    fn running(cluster: &'a Cluster, line: &str) -> Self {
        let script = format!(
            "#!/bin/bash\nmodes=$(stty -g)\n{line}\nstatus=$?\n\
             [[ $modes == $(stty -g) ]] && echo \"left as it was, with status $status\"\nread -r\n"
        );
        cluster.script("session", &script);
        cluster.write("tmux.conf", "set -g status off\n");
        let terminal = Self(cluster);
        terminal.tmux("-f tmux.conf new-session -d -x 80 -y 24 ./session");
        terminal
    }

    #[track_caller]
    fn tmux(&self, arguments: &str) -> String {
        self.0.output(&format!("LC_ALL=C.UTF-8 SHELL=/bin/sh tmux -S tmux.sock {arguments}"))
    }

    fn press(&self, keys: &str) {
        self.tmux(&format!("send-keys {keys}"));
    }

    /// Until one line has all of the words. Returns the screen.
    #[track_caller]
    fn await_line(&self, words: &[&str]) -> String {
        let mut screen = String::new();
        wait_until(&format!("the screen shows {words:?}"), || {
            let now = self.tmux("capture-pane -p");
            if now != screen {
                println!("{now}");
                screen = now;
            }
            screen.lines().any(|line| words.iter().all(|word| line.contains(word)))
        });
        screen
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.0.run("tmux -S tmux.sock kill-server");
    }
}
