//! What `--network` asks for.

use std::fmt;
use std::str::FromStr;

use minicbor::{CborLen, Decode, Encode};

use crate::units::{Invalid, rate};
use crate::{Escaped, limits};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum NetworkRequest {
    #[n(0)]
    Host,
    #[n(1)]
    Private(#[n(0)] PrivateNetwork),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct PrivateNetwork {
    #[n(0)]
    pub adapters: AdapterChoice,
    /// The job may open its adapters' RDMA devices, which bypass the network.
    #[n(1)]
    pub bulk_transfer: bool,
    /// Bits a second that each node may send.
    #[n(2)]
    pub rate: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum AdapterChoice {
    #[default]
    #[n(0)]
    All,
    #[n(1)]
    LeastUsed,
    /// In lower case and in order, each once. Only the controller knows which exist.
    #[n(2)]
    Named(#[n(0)] Vec<String>),
}

impl NetworkRequest {
    /// For a message about a word that is none of these.
    pub const WORDS: &str = "ip, sn_all, sn_single, bulk_xfer, rate=BITS";

    pub fn private(&self) -> Option<&PrivateNetwork> {
        match self {
            Self::Host => None,
            Self::Private(network) => Some(network),
        }
    }
}

impl FromStr for NetworkRequest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.to_ascii_lowercase();
        let mut network = PrivateNetwork::default();
        let (mut host, mut all, mut single, mut names) = (false, false, false, Vec::new());
        for word in text.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            match (word, word.split_once('=')) {
                ("ip", _) => host = true,
                ("sn_all", _) => all = true,
                ("sn_single", _) => single = true,
                ("bulk_xfer", _) => network.bulk_transfer = true,
                (_, Some((key, value))) if key.trim_end() == "rate" => {
                    network.rate = Some(rate::bits_per_second(value)?);
                }
                _ => names.push(word.to_owned()),
            }
        }
        names.sort();
        names.dedup();
        let has_terms = network != PrivateNetwork::default();
        let choices = [host, all, single, !names.is_empty()].into_iter().filter(|&is| is).count();
        if choices > 1 || names.len() > limits::ADAPTERS_PER_NODE || (choices == 0 && !has_terms) {
            let (words, most) = (Self::WORDS, limits::ADAPTERS_PER_NODE);
            return Err(format!(
                "the words are {words}, and any other names an adapter; choose one of ip, sn_all, \
                 sn_single or up to {most} adapters"
            )
            .into());
        }
        if host && has_terms {
            return Err("bulk_xfer and rate are for a private network; leave out ip".into());
        }
        if single {
            network.adapters = AdapterChoice::LeastUsed;
        } else if !names.is_empty() {
            network.adapters = AdapterChoice::Named(names);
        }
        Ok(if host { Self::Host } else { Self::Private(network) })
    }
}

impl fmt::Display for NetworkRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(network) = self.private() else { return f.write_str("ip") };
        match &network.adapters {
            AdapterChoice::All => f.write_str("sn_all")?,
            AdapterChoice::LeastUsed => f.write_str("sn_single")?,
            AdapterChoice::Named(names) => Escaped(names.join(",").as_bytes()).fmt(f)?,
        }
        if network.bulk_transfer {
            f.write_str(",bulk_xfer")?;
        }
        network.rate.map_or(Ok(()), |bits| write!(f, ",rate={}", rate::shown(bits)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_come_in_any_case_and_order_and_imply_every_adapter() {
        for (typed, meant) in [
            ("IP", "ip"),
            ("Bulk_Xfer", "sn_all,bulk_xfer"),
            ("rate=500m", "sn_all,rate=500M"),
            ("rate = 1.5 Gbit/s, SN_SINGLE,", "sn_single,rate=1500M"),
            ("ib1,IB0,ib1,bulk_xfer", "ib0,ib1,bulk_xfer"),
        ] {
            assert_eq!(typed.parse::<NetworkRequest>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn contradictions_and_rates_that_are_not_bits_are_refused() {
        let rates = ["rate=", "rate=0", "rate=-1M", "rate=5MB", "rate=99999999999999999999T"];
        let lists = ["", "ip,sn_all", "ip,rate=1G", "sn_all,sn_single", "sn_single,ib0"];
        for text in lists.into_iter().chain(rates) {
            assert!(text.parse::<NetworkRequest>().is_err(), "{text}");
        }
    }
}
