//! libpq's password file: lines of `host:port:database:user:password`, where the first that
//! matches counts, `*` matches anything, and a backslash makes the next character plain.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use drover_model::Bytes;

use super::url::Parts;

/// The error says why there is no password, in case the server wants one.
pub fn password(database: &Parts, host: &str, port: u16) -> Result<Vec<u8>, String> {
    let path = (database.passfile.clone())
        .or_else(|| Some(std::env::home_dir()?.join(".pgpass")))
        .ok_or("no passfile is named")?;
    let shown = Bytes::from(path.as_path());
    let text = read(&path).map_err(|problem| format!("the password file {shown} {problem}"))?;
    let port = port.to_string();
    let alias = if host.starts_with('/') { "localhost" } else { host };
    let rest = [port.as_str(), &database.name, &database.user];
    find(&text, [host, alias], rest).ok_or_else(|| {
        format!("the password file {shown} has no line {alias}:{}:PASSWORD", rest.join(":"))
    })
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let unreadable = |error| format!("cannot be read: {error}");
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err("is not a plain file".to_owned());
    } else if metadata.permissions().mode() & 0o077 != 0 {
        return Err("is open to other users, so it was not used; run `chmod 600` on it".to_owned());
    }
    std::fs::read(path).map_err(unreadable)
}

fn find(text: &[u8], hosts: [&str; 2], rest: [&str; 3]) -> Option<Vec<u8>> {
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"#"));
    lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).find_map(|mut line| {
        let mut matches = |wanted: &[&str]| {
            let is_any = line.starts_with(b"*:");
            let field = next_field(&mut line);
            is_any || wanted.iter().any(|wanted| wanted.as_bytes() == field)
        };
        let is_ours = matches(&hosts) && rest.iter().all(|&wanted| matches(&[wanted]));
        is_ours.then(|| next_field(&mut line)).filter(|password| !password.is_empty())
    })
}

fn next_field(line: &mut &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    while let Some(&byte) = line.split_off_first() {
        match byte {
            b':' => break,
            b'\\' => field.push(line.split_off_first().copied().unwrap_or(byte)),
            byte => field.push(byte),
        }
    }
    field
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_line_that_matches_gives_the_password() {
        let text = b"#db:*:*:*:comment\ndb:5432:jobs:bob:his\r\n\\*:*:*:*:star\n\\:\\:1:*:jobs:*:a\\:b\\\\c\n*:*:*:ann:any";
        let find = |host, user| {
            super::find(text, [host; 2], ["5432", "jobs", user])
                .map(|own| String::from_utf8(own).unwrap())
        };
        assert_eq!(find("db", "bob").unwrap(), "his");
        assert_eq!(find("::1", "ann").unwrap(), r"a:b\c");
        assert_eq!(find("db", "ann").unwrap(), "any");
        assert_eq!(find("db", "eve"), None);
    }
}
