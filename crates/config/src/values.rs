//! The kinds of value in the file. Each checks itself as it is read, so that its error has a place.

use std::fmt;
use std::path::{Path, PathBuf};

use drover_model::units::{duration, size};
use drover_model::{NodeName, PartitionState, TimeLimit, hostlist, limits};
use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

use crate::HostAndPort;

/// Megabytes, from a bare number of them or a size with a unit.
pub fn parse_memory(text: &str) -> Result<u64, String> {
    match size::megabytes(text).map_err(|error| error.to_string())? {
        0 => Err("the memory must be at least 1 MB".to_owned()),
        megabytes => Ok(megabytes),
    }
}

/// Gives a string or a number to its parser as text.
struct Scalar<T>(fn(&str) -> Result<T, String>);

impl<T> Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number, or text in quotes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text.trim()).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! scalars {
    ($($(#[$doc:meta])* $name:ident($type:ty) = $parse:expr;)*) => {$(
        $(#[$doc])*
        pub struct $name(pub $type);

        impl crate::keys::Contents for $name {}

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                source.deserialize_any(Scalar($parse)).map(Self)
            }
        }
    )*};
}

scalars! {
    Megabytes(u64) = parse_memory;
    /// As `sbatch --time` takes it: a bare number is minutes.
    Limit(TimeLimit) = |text| duration::time_limit(text).map_err(|error| error.to_string());
    /// A bare number is seconds.
    Wait(u32) = wait;
    Period(u32) = |text| match wait(text)? {
        0 => Err("write a time of at least one second".to_owned()),
        seconds => Ok(seconds),
    };
    Network(drover_model::NetworkRequest) = |text| text.parse().map_err(|why| format!("{why}"));
    Windows(u32) = |text| {
        let most = limits::WINDOWS_PER_ADAPTER;
        let count = text.parse().ok().filter(|&count| count <= most);
        count.ok_or_else(|| format!("write a whole number from 0 to {most}"))
    };
    TunnelPort(u16) = |text| {
        let port = text.parse().ok().filter(|&port| port > 0);
        port.ok_or_else(|| "write a port from 1 to 65535".to_owned())
    };
    Gpus(Vec<drover_model::Gpu>) = drover_model::Gpu::declared;
    Policy(drover_model::SchedulingPolicy) = str::parse;
    Preempting(drover_model::PreemptMode) = str::parse;
    Tier(u16) = |text| text.parse().map_err(|_| "write a whole number from 0 to 65535".to_owned());
    Name(String) = name;
    Weight(u32) = |text| text.parse().map_err(|_| "write a whole number, 0 or more".to_owned());
    Count(u32) = |text| {
        let count = text.parse().ok().filter(|&count| count > 0);
        count.ok_or_else(|| "write a whole number, 1 or more".to_owned())
    };
    AbsolutePath(String) = |text| match Path::new(text).is_absolute() {
        true => Ok(text.to_owned()),
        false => Err(format!("{text:?} is not an absolute path; start it with /")),
    };
    Directory(PathBuf) = |text| match Path::new(text).is_absolute() && !text.contains(':') {
        true => Ok(text.into()),
        false => Err(format!("{text:?} is not an absolute path, or has a colon, which PATH cannot hold")),
    };
    Address(HostAndPort) = crate::host::parse_address;
    Retention(Option<u32>) = crate::store::parse_retention;
    Store(crate::StoreUrl) = str::parse;
    Socket(std::net::SocketAddr) = crate::rest::parse_socket;
    Port(u16) = |text| text.parse().map_err(|_| "write a port, from 0 to 65535".to_owned());
    /// Shorter, and it would lapse between two renewals.
    Lifetime(u32) = |text| match wait(text)? {
        ..10 => Err("a certificate must last at least 10 seconds; write a time such as \"90d\"".to_owned()),
        seconds => Ok(seconds),
    };
    Uid(u32) = |text| {
        let by_name = || uzers::get_user_by_name(text).map(|user| user.uid());
        text.parse().ok().or_else(by_name).ok_or_else(|| format!("there is no user {text:?}"))
    };
    State(PartitionState) = |text| match text.to_ascii_lowercase().as_str() {
        "up" => Ok(PartitionState::Up),
        "down" => Ok(PartitionState::Down),
        "drain" => Ok(PartitionState::Drain),
        "inactive" => Ok(PartitionState::Inactive),
        _ => Err(format!("{text:?} is not a state; write up, down, drain or inactive")),
    };
}

fn wait(text: &str) -> Result<u32, String> {
    let seconds = duration::seconds_or_units(text).map_err(|error| error.to_string())?;
    u32::try_from(seconds).map_err(|error| error.to_string())
}

/// Anything else would clash with the syntax of `--partition`, `--constraint` or a table.
fn name(text: &str) -> Result<String, String> {
    let allowed = |letter: char| letter.is_alphanumeric() || "_-.".contains(letter);
    match (1..=limits::HOST_NAME_BYTES).contains(&text.len()) && text.chars().all(allowed) {
        true => Ok(text.to_owned()),
        false => Err(format!("{text:?} is not a name; use letters, digits, '_', '-' and '.'")),
    }
}

/// An array of strings, or one string that holds them all between commas.
pub struct List;

impl<'de> Visitor<'de> for List {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list such as [\"a\", \"b\"] or \"a,b\"")
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<String, A::Error> {
        let items = std::iter::from_fn(|| items.next_element::<String>().transpose());
        Ok(items.collect::<Result<Vec<_>, _>>()?.join(","))
    }
}

pub struct Features(pub Vec<String>);

impl<'de> Deserialize<'de> for Features {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let list = source.deserialize_any(List)?;
        let words = list.split(',').map(str::trim).filter(|word| !word.is_empty());
        words.map(name).collect::<Result<_, _>>().map(Self).map_err(de::Error::custom)
    }
}

/// Names of interfaces, in the order of their rails.
pub struct Adapters(pub Vec<String>);

impl<'de> Deserialize<'de> for Adapters {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let (Features(names), most) = (Features::deserialize(source)?, limits::ADAPTERS_PER_NODE);
        let is_repeated = |place: usize| names[..place].contains(&names[place]);
        if !(1..=most).contains(&names.len()) || (0..names.len()).any(is_repeated) {
            return Err(de::Error::custom(format!("name from 1 to {most} interfaces, each once")));
        }
        Ok(Self(names))
    }
}

/// Not yet expanded, so that the names of a whole file can share one bound.
pub struct Hostlist(String);

impl<'de> Deserialize<'de> for Hostlist {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(List).map(Self)
    }
}

impl Hostlist {
    /// In name order, each once.
    pub fn expand(&self) -> Result<Vec<NodeName>, hostlist::InvalidHostlist> {
        let mut names = hostlist::expand(&self.0)?;
        names.sort();
        names.dedup();
        Ok(names)
    }
}
