//! What a daemon of a cluster of hosts needs in order to start. None of it can change while it runs.

use std::net::Ipv6Addr;
use std::path::PathBuf;

pub const CONTROLLER_PORT: u16 = 7407;
const AGENT_PORT: u16 = 7408;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Host {
    /// None is loopback for the controller, and for an agent the address that it joined at.
    pub controller: Option<HostAndPort>,
    pub state_dir: PathBuf,
    pub run_dir: PathBuf,
    /// None is SQLite, in a file under `state_dir`.
    pub store: Option<crate::StoreUrl>,
    /// 0 takes any free one.
    pub agent_port: u16,
    /// None detects it.
    pub cpus: Option<u32>,
    pub memory_mb: Option<u64>,
    /// None looks for it on `PATH`.
    pub criu: Option<PathBuf>,
    /// None serves nothing over HTTP. This alone is read again at a reload.
    pub rest: Option<crate::Rest>,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            controller: None,
            state_dir: drover_model::site::STATE_DIR.into(),
            run_dir: drover_model::site::RUN_DIR.into(),
            store: None,
            agent_port: AGENT_PORT,
            cpus: None,
            memory_mb: None,
            criu: None,
            rest: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostAndPort {
    pub host: String,
    pub port: u16,
}

pub fn parse_address(text: &str) -> Result<HostAndPort, String> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if text.parse::<Ipv6Addr>().is_err() && !text.ends_with(']') => {
            (host, port.parse().ok().filter(|&port| port != 0))
        }
        _ => (text, Some(CONTROLLER_PORT)),
    };
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let is_usable = match host.parse::<std::net::IpAddr>() {
        Ok(address) => !address.is_unspecified(),
        Err(_) => drover_model::NodeName::from(host).check().is_ok(),
    };
    match port.filter(|_| is_usable) {
        Some(port) => Ok(HostAndPort { host: host.to_ascii_lowercase(), port }),
        None => Err(format!(
            "{text:?} is not an address at which nodes could reach the controller, such as \"head.example.org\" or \"10.0.0.1:{CONTROLLER_PORT}\""
        )),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_is_a_name_or_an_ip_with_or_without_a_port() {
        let read = |text| super::parse_address(text).map(|at| format!("{} {}", at.host, at.port));
        assert_eq!(read("Head.example.org").unwrap(), "head.example.org 7407");
        assert_eq!(read("10.0.0.1:99").unwrap(), "10.0.0.1 99");
        assert_eq!(read("fd00::1").unwrap(), "fd00::1 7407");
        assert_eq!(read("[fd00::1]").unwrap(), "fd00::1 7407");
        assert_eq!(read("[fd00::1]:99").unwrap(), "fd00::1 99");
        for wrong in ["", ":99", "head:0", "head:65536", "0.0.0.0", "https://head", "a b"] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }
}
