//! A database's URL, as libpq reads it.
//!
//! A mistyped password can end up in any part of a URL, so no error repeats a part.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use drover_model::Escaped;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, TargetSessionAttrs};

use super::tls::{Mode, Tls};
use crate::Error;

/// Where Debian, Red Hat and their kin put the server's socket.
const SOCKET_DIRECTORY: &str = "/var/run/postgresql";
const PORT: u16 = 5432;
const PARAMETERS: &str = "host, port, dbname, user, password, passfile, sslmode, sslrootcert, sslcert, sslkey, channel_binding, target_session_attrs, connect_timeout, application_name and options";
const VARIABLES: [(&str, &str); 6] = [
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

/// Neither `Display` nor `Debug` shows the password.
#[derive(Clone)]
pub struct Database(pub(super) Box<Parts>);

#[derive(Clone)]
pub(super) struct Parts {
    /// Tried in order. A host that starts with a slash is the directory of a socket.
    pub servers: Vec<(String, u16)>,
    pub user: String,
    pub name: String,
    pub passfile: Option<PathBuf>,
    pub tls: Tls,
    pub connect_timeout: Option<Duration>,
    /// All that is the same for each server, with the password if one was given.
    pub common: Config,
}

fn wrong(problem: impl Into<String>) -> Error {
    Error::Url(problem.into())
}

fn misplaced(what: &str) -> Error {
    wrong(format!("{what}; in a password, write / ? @ & and % as %2F %3F %40 %26 and %25"))
}

fn decode(text: &str) -> Result<String, Error> {
    let decoded = percent_encoding::percent_decode_str(text).decode_utf8().ok();
    let decoded = decoded.filter(|text| !text.contains('\0'));
    decoded.map(Into::into).ok_or_else(|| misplaced("has an escape that is not text"))
}

/// Every part as the parameter that means the same, in rising order of precedence.
fn parameters(url: &str) -> Result<Vec<(String, String)>, Error> {
    let is_ours = |scheme: &str| matches!(&*scheme.to_ascii_lowercase(), "postgres" | "postgresql");
    let (_, rest) =
        url.trim().split_once("://").filter(|(scheme, _)| is_ours(scheme)).ok_or_else(|| {
            wrong("must start with postgres://, as in postgres://drover@db.example.org/drover")
        })?;
    let (login, rest) = match rest.split('/').next().and_then(|start| start.rfind('@')) {
        Some(at) => (&rest[..at], &rest[at + 1..]),
        None => ("", rest),
    };
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, name) = rest.split_once('/').unwrap_or((rest, ""));
    if name.contains('@') {
        return Err(misplaced("has an @ in the database's name"));
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut all = vec![
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", name),
    ];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        all.push(pair.split_once('=').ok_or_else(|| misplaced("has a parameter with no value"))?);
    }
    let given = all.into_iter().map(|(key, value)| Ok((key.to_owned(), decode(value)?)));
    let variables =
        VARIABLES.iter().filter_map(|(key, name)| Some(((*key).into(), std::env::var(name).ok()?)));
    variables.map(Ok).chain(given).collect()
}

fn host_and_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, port)) => (address, port.strip_prefix(':').unwrap_or(port)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

fn servers(hosts: &str, ports: &str) -> Result<Vec<(String, u16)>, Error> {
    let port = |port: &str| match port {
        "" => Ok(PORT),
        port => (port.parse().ok().filter(|&port| port > 0))
            .ok_or_else(|| misplaced("has a port that is not a number from 1 to 65535")),
    };
    let ports = ports.split(',').map(port).collect::<Result<Vec<u16>, _>>()?;
    let hosts = hosts.split(',').map(|host| if host.is_empty() { SOCKET_DIRECTORY } else { host });
    if ports.len() > 1 && ports.len() != hosts.clone().count() {
        return Err(wrong("must have one port, or one for each host"));
    }
    Ok(hosts.map(str::to_owned).zip(ports.into_iter().cycle()).collect())
}

fn choose<T: Copy>(key: &str, value: &str, choices: &[(&str, T)]) -> Result<T, Error> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
    chosen.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
        wrong(format!("has an unknown {key}; write one of {}", names.join(", ")))
    })
}

impl FromStr for Database {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self, Error> {
        let (mut common, mut tls) = (Config::new(), Tls::default());
        let (mut hosts, mut ports) = (String::new(), String::new());
        let (mut user, mut name, mut passfile) = (None, None, None);
        let (mut connect_timeout, mut session) = (None, None);
        common.application_name("drover");
        for (key, value) in parameters(url)?.into_iter().filter(|(_, value)| !value.is_empty()) {
            if key != "password" && value.to_ascii_lowercase().contains("password=") {
                return Err(misplaced(
                    "has password= inside another part; the first parameter follows a ?, and each other an &",
                ));
            }
            match key.as_str() {
                "host" => hosts = value,
                "port" => ports = value,
                "user" => user = Some(value),
                "dbname" => name = Some(value),
                "password" => _ = common.password(value),
                "passfile" => passfile = Some(value.into()),
                "sslmode" => tls.mode = Some(choose(&key, &value, &Mode::NAMES)?),
                "sslrootcert" => tls.roots = Some(value.into()),
                "sslcert" => tls.certificate = Some(value.into()),
                "sslkey" => tls.key = Some(value.into()),
                "application_name" => _ = common.application_name(value),
                "options" => _ = common.options(value),
                "channel_binding" => {
                    use ChannelBinding::{Disable, Prefer, Require};
                    let choices = [("disable", Disable), ("prefer", Prefer), ("require", Require)];
                    common.channel_binding(choose(&key, &value, &choices)?);
                }
                "target_session_attrs" => {
                    use TargetSessionAttrs::{Any, ReadWrite};
                    let choices = [("any", Any), ("read-write", ReadWrite), ("primary", ReadWrite)];
                    session = Some(choose(&key, &value, &choices)?);
                }
                "connect_timeout" => {
                    let seconds = value.parse().ok().filter(|seconds| (1..=3600).contains(seconds));
                    let problem = || wrong("needs a connect_timeout of 1 to 3600 seconds");
                    connect_timeout = Some(Duration::from_secs(seconds.ok_or_else(problem)?));
                }
                _ => return Err(wrong(format!("has a parameter other than {PARAMETERS}"))),
            }
        }
        tls.check().map_err(wrong)?;
        let servers = servers(&hosts, &ports)?;
        let usual =
            if servers.len() > 1 { TargetSessionAttrs::ReadWrite } else { TargetSessionAttrs::Any };
        let user = user
            .or_else(|| uzers::get_effective_username()?.into_string().ok())
            .ok_or_else(|| wrong("needs a user, as in postgres://drover@db.example.org/drover"))?;
        let name = name.unwrap_or_else(|| user.clone());
        common.user(&user).dbname(&name).target_session_attrs(session.unwrap_or(usual));
        Ok(Self(Box::new(Parts { servers, user, name, passfile, tls, connect_timeout, common })))
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = |(host, port): &(String, u16)| match host.contains(':') {
            true => format!("[{host}]:{port}"),
            false => format!("{}:{port}", host.replace('/', "%2F")),
        };
        let Parts { servers, user, name, common, .. } = &*self.0;
        let servers: Vec<String> = servers.iter().map(server).collect();
        let mut url = format!("postgres://{user}@{}/{name}", servers.join(","));
        // They may choose the schema.
        if let Some(options) = common.get_options() {
            url += &format!("?options={}", options.replace(' ', "%20"));
        }
        Escaped(url.as_bytes()).fmt(f)
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::Database;

    #[test]
    fn a_url_is_read_as_libpq_reads_it() {
        for (url, shown) in [
            ("postgres://ann@db/jobs", "ann@db:5432/jobs"),
            (" POSTGRESQL://ann:p%40ss@db:6543/jobs?sslmode=require\n", "ann@db:6543/jobs"),
            ("postgres://ann@db", "ann@db:5432/ann"),
            ("postgres://ann@[fd00::1]:99,db2/jobs", "ann@[fd00::1]:99,db2:5432/jobs"),
            ("postgres:///jobs?user=a@b&host=/run/pg&port=7", "a@b@%2Frun%2Fpg:7/jobs"),
            ("postgres://ann@%2Frun%2Fpg/jobs", "ann@%2Frun%2Fpg:5432/jobs"),
            ("postgres://ann@/jobs", "ann@%2Fvar%2Frun%2Fpostgresql:5432/jobs"),
            ("postgres://ann@db/old?dbname=new&host=db2", "ann@db2:5432/new"),
        ] {
            assert_eq!(url.parse::<Database>().unwrap().to_string(), format!("postgres://{shown}"));
        }
    }

    #[test]
    fn a_password_shows_nowhere_however_it_is_mistyped() {
        for password in
            ["Secret", "Secret@Secret", "Secret/Secret", "12/Secret", "12/?Secret=Secret"]
        {
            for url in [
                format!("postgres://ann:{password}@db/jobs"),
                format!("postgres://ann@db/jobs?password={password}&Secret"),
                format!("postgres://ann@db/jobs&password={password}"),
                format!("postgres://db/jobs?user=ann?password={password}"),
                format!("postgres://ann@db?password={password}"),
                format!("host=db password={password}"),
                format!("postgres:/ann:{password}@db/jobs"),
            ] {
                let said = format!("{:?}", url.parse::<Database>());
                assert!(!said.contains("Secret"), "{said}");
            }
        }
    }

    #[test]
    fn what_would_be_ignored_is_refused() {
        for (query, complaint) in [
            ("sslmode=yes", "one of disable, allow"),
            ("ssl=true", "a parameter other than"),
            ("port=0", "port"),
            ("port=1,2", "one for each host"),
            ("sslrootcert=system&sslmode=require", "verify-full"),
        ] {
            let error = format!("postgres://ann@db/jobs?{query}").parse::<Database>().unwrap_err();
            assert!(error.to_string().contains(complaint), "{error}");
        }
    }
}
