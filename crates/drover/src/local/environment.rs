//! `drover env`.

use std::path::Path;

use anyhow::Result;
use drover_client::ClusterDir;
use drover_wire::SOCKET_VARIABLE;

use super::files;
use crate::output::{self, shell_word};

pub fn print_environment(dir: &ClusterDir) -> Result<()> {
    let commands = dir.commands();
    // The personal cluster may be set up in a shell before any command has started it.
    if !commands.join("drover").exists() {
        let _control = files::take_control(dir)?;
        files::link_commands(&commands)?;
    }
    print_variables(&dir.door(), &commands)
}

pub fn print_variables(door: &Path, commands: &Path) -> Result<()> {
    let lines = [
        format!("export {SOCKET_VARIABLE}=").as_bytes(),
        &shell_word(door),
        b"\nexport PATH=",
        &shell_word(commands),
        b":\"$PATH\"\n",
    ]
    .concat();
    output::print(lines)
}
