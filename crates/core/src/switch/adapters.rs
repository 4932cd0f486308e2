//! Which of a node's interfaces are adapters, and which of those a request takes.

use drover_model::limits::ADAPTERS_PER_NODE;
use drover_model::{
    Adapter, AdapterChoice, NetworkFacts, NodeGroup, PrivateNetwork, Resources, Settings,
};

use crate::schedule::Offer;

/// The adapters that a network takes on each of its nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rails {
    All,
    /// The same place in each node's list, since only those are known to reach each other.
    At(usize),
    Named(Vec<String>),
}

impl Rails {
    /// Places among `adapters`, one for each rail. None if the node lacks one.
    pub fn among(&self, adapters: &[Adapter]) -> Option<Vec<usize>> {
        let place = |name: &String| {
            adapters.iter().position(|adapter| adapter.interface.name.eq_ignore_ascii_case(name))
        };
        match self {
            Self::All => (!adapters.is_empty()).then(|| (0..adapters.len()).collect()),
            Self::At(place) => adapters.get(*place).map(|_| vec![*place]),
            Self::Named(names) => names.iter().map(place).collect(),
        }
    }

    pub fn are_free_on(&self, node: &Offer<'_>) -> bool {
        let places = self.among(node.adapters);
        places.is_some_and(|places| places.iter().all(|&place| node.free.windows[place] > 0))
    }
}

pub fn wanted(request: &Resources) -> Option<&PrivateNetwork> {
    request.network.as_ref()?.private()
}

/// The ways to meet the request on some of these nodes, best first.
pub fn choices(request: &PrivateNetwork, nodes: &[Offer<'_>]) -> Vec<Rails> {
    match &request.adapters {
        AdapterChoice::All => vec![Rails::All],
        AdapterChoice::Named(names) => vec![Rails::Named(names.clone())],
        AdapterChoice::LeastUsed => {
            let in_use = |&place: &usize| -> u64 {
                let of = |node: &Offer<'_>| {
                    Some(u64::from(node.adapters.get(place)?.windows - node.free.windows[place]))
                };
                nodes.iter().filter_map(of).sum()
            };
            let most = nodes.iter().map(|node| node.adapters.len()).max().unwrap_or(0);
            let mut places: Vec<usize> = (0..most).collect();
            places.sort_by_key(in_use);
            places.into_iter().map(Rails::At).collect()
        }
    }
}

/// The error says why a node has none. `groups` are those that the node is in.
pub fn adapters_of(
    facts: &NetworkFacts,
    settings: &Settings,
    groups: &[&NodeGroup],
) -> Result<Vec<Adapter>, String> {
    if let Some(obstacle) = &facts.obstacle {
        return Err(obstacle.clone());
    }
    let windows = groups.iter().rev().find_map(|group| group.windows);
    let windows = windows.unwrap_or(settings.network.windows);
    let own = groups.iter().rev().map(|group| &group.adapters[..]);
    let mut lists = own.chain([&settings.network.adapters[..], facts.default_adapter.as_slice()]);
    let names = lists.find(|names| !names.is_empty()).ok_or(
        "no interface that is up has an IPv4 address that reaches the controller; bring one up \
         and restart the agent, or set adapters in the configuration",
    )?;
    if windows == 0 {
        return Err("the configuration gives its adapters no windows".to_owned());
    }
    // Leaving one out would shift the others onto rails that they are not wired to.
    let adapter = |name: &String| match facts.interfaces.iter().find(|own| own.name == *name) {
        Some(interface) => Ok(Adapter { interface: interface.clone(), windows }),
        None => Err(format!(
            "its adapter {name} is missing, down or without an IPv4 address; bring that up and \
             restart the agent"
        )),
    };
    names.iter().take(ADAPTERS_PER_NODE).map(adapter).collect()
}
