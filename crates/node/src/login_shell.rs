//! Keeping Drover's commands on the `PATH` of a script that starts with `#!/bin/bash -l`.
//!
//! Debian's `/etc/profile` sets `PATH` anew, and `srun` would then be missing, or another cluster's.
//! Bash reads the file that `BASH_ENV` names after the profiles, so that file puts the commands back.

use drover_model::environment::Environment;
use drover_model::{Bytes, Program};

/// Among a cluster's commands.
pub const HOOK_NAME: &str = ".after-login";
pub const HOOK: &str = "unset BASH_ENV\nexport PATH=${BASH_SOURCE%/*}:$PATH\n";

/// A `BASH_ENV` of the user's own is left alone.
pub(crate) fn arrange(environment: &mut Environment, program: &Program, commands: &[u8]) {
    let is_wanted = matches!(program, Program::Script { text, .. } if starts_login_bash(text));
    if is_wanted && environment.get("BASH_ENV").is_none() {
        // Bash expands the value as if it stood in double quotes.
        let escaped =
            |&byte: &u8| b"$`\"\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
        let path = commands.iter().flat_map(escaped).chain([b'/']).chain(HOOK_NAME.bytes());
        environment.set_bytes("BASH_ENV", Bytes(path.collect()));
    }
}

fn starts_login_bash(script: &[u8]) -> bool {
    let line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let is_login = |word: &[u8]| match word {
        [b'-', b'-', name @ ..] => name == b"login",
        [b'-', letters @ ..] => letters.contains(&b'l'),
        _ => false,
    };
    line.split(u8::is_ascii_whitespace).skip_while(|word| !word.ends_with(b"bash")).any(is_login)
}
