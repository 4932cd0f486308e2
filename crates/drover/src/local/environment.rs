//! `drover env`.

use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail};
use drover_client::ClusterDir;
use drover_wire::SOCKET_VARIABLE;

use super::files;
use crate::output::{self, shell_word, shown};

pub fn print_environment(dir: &ClusterDir) -> Result<()> {
    let commands = dir.commands();
    if commands.as_os_str().as_bytes().contains(&b':') {
        bail!("{} cannot go on PATH because of its colon; choose another --dir", shown(&commands));
    }
    // The personal cluster may be set up in a shell before any command has started it.
    if !commands.join("drover").exists() {
        let _control = files::take_control(dir)?;
        files::link_commands(dir)?;
    }
    let lines = [
        format!("export {SOCKET_VARIABLE}=").as_bytes(),
        &shell_word(&dir.door()),
        b"\nexport PATH=",
        &shell_word(&commands),
        b":\"$PATH\"\n",
    ]
    .concat();
    output::print(lines)
}
