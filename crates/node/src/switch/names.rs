//! What a job reads to learn names and interfaces, as its own mount namespace shows it.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use drover_model::NetworkTable;
use rustix::mount::{MountFlags, mount, mount_bind};

use super::doing;

/// It would answer from the host's own `/etc/hosts`.
const NAME_CACHE: &str = "/var/run/nscd/socket";

/// The caller must be in the job's namespaces. `scratch` is an empty directory.
pub fn install(table: &NetworkTable, position: usize, scratch: &Path) -> io::Result<()> {
    rustix::system::sethostname(table.members[position].host_name.as_bytes())
        .map_err(doing("set the job's host name"))?;
    show_own_interfaces(scratch).map_err(doing("mount the job's /sys/class/net"))?;
    // In memory, so that neither a full disk nor the spool's file system matters.
    mount("none", scratch, "tmpfs", MountFlags::empty(), None).map_err(doing("mount a tmpfs"))?;
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    replace("/etc/hosts", &hosts(table, &read("/etc/hosts")), &scratch.join("hosts"))?;
    if let Some(text) = files_first(&read("/etc/nsswitch.conf")) {
        replace("/etc/nsswitch.conf", &text, &scratch.join("nsswitch.conf"))?;
    }
    if Path::new(NAME_CACHE).exists() {
        mount_bind("/dev/null", NAME_CACHE).map_err(doing("hide nscd from the job"))?;
    }
    Ok(())
}

/// A sysfs shows the interfaces of the namespace that mounted it. Only that part is replaced,
/// which leaves the cgroups and whatever else is mounted under `/sys`.
fn show_own_interfaces(scratch: &Path) -> rustix::io::Result<()> {
    mount("sysfs", scratch, "sysfs", MountFlags::RDONLY, None)?;
    let bind = |part: &str| mount_bind(scratch.join(part), Path::new("/sys").join(part));
    ["class/net", "devices/virtual/net"].into_iter().try_for_each(bind)
}

fn replace(target: &str, text: &str, source: &Path) -> io::Result<()> {
    fs::write(source, text)?;
    fs::set_permissions(source, Permissions::from_mode(0o644))?;
    mount_bind(source, target).map_err(doing(format_args!("mount the job's {target}")))
}

/// The job's names, and then the host's file without them.
fn hosts(table: &NetworkTable, of_host: &str) -> String {
    let mut text = String::new();
    for (position, member) in table.members.iter().enumerate() {
        text += &format!("{} {}\n", NetworkTable::address(position, 0), member.host_name);
    }
    let own: HashSet<String> =
        table.members.iter().map(|member| member.host_name.to_ascii_lowercase()).collect();
    for line in of_host.lines() {
        let words = line.split('#').next().unwrap_or_default().split_whitespace();
        let words: Vec<&str> =
            words.filter(|word| !own.contains(&word.to_ascii_lowercase())).collect();
        if words.len() > 1 {
            text += &(words.join(" ") + "\n");
        }
    }
    text
}

/// None if host names are already looked for in `/etc/hosts` before anywhere else.
fn files_first(switches: &str) -> Option<String> {
    let is_hosts = |line: &&str| line.trim_start().starts_with("hosts:");
    let sources = switches.lines().find(is_hosts)?.split_once(':')?.1;
    let others: Vec<&str> = switches.lines().filter(|line| !is_hosts(line)).collect();
    (sources.split_whitespace().next() != Some("files"))
        .then(|| format!("hosts: files {}\n{}\n", sources.trim(), others.join("\n")))
}

#[cfg(test)]
mod tests {
    use drover_model::TableEntry;

    use super::*;

    #[test]
    fn a_name_of_the_job_has_only_the_address_of_its_position() {
        let member = |name: &str| TableEntry {
            node: "x".into(),
            host_name: name.into(),
            port: 1,
            windows: vec![],
        };
        let members = vec![member("n7"), member("n9")];
        let table = NetworkTable { key: 1, members, bulk_transfer: false, rate: None };
        assert_eq!(
            hosts(&table, "127.0.0.1\tlocalhost N7 # n9\r\n10.0.0.9 n9\n\n10.0.0.8 n8"),
            "198.18.0.1 n7\n198.18.0.2 n9\n127.0.0.1 localhost\n10.0.0.8 n8\n"
        );
    }

    #[test]
    fn no_other_source_of_names_comes_before_the_jobs_file() {
        assert_eq!(files_first("passwd: sss\nhosts:\tfiles dns\n"), None);
        assert_eq!(
            files_first("passwd: sss\nhosts: resolve [!UNAVAIL=return] dns\n").unwrap(),
            "hosts: files resolve [!UNAVAIL=return] dns\npasswd: sss\n"
        );
    }
}
