//! The `[[switch]]` tables, which describe a tree.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{NodeName, TreeSwitch};
use serde::Deserialize;
use toml::Spanned;

use crate::keys::table;
use crate::nodes::NodeLists;
use crate::values::{Hostlist, Name};
use crate::{Mistake, mistake};

/// Each level holds every node's name once more.
pub const MOST_LEVELS: u32 = 8;

table! {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a [[switch]] table, with double brackets")]
    pub struct SwitchEntry {
        /// Its name. Required.
        name: Spanned<Name>,
        /// The nodes of a leaf. A node is on one leaf at most. Required of a leaf.
        nodes: Option<Spanned<Hostlist>>,
        /// The switches directly below this one. Required of any other.
        switches: Option<Spanned<Hostlist>>,
    }
}

/// Leaves first, and then each level in turn.
pub fn tree(entries: &[SwitchEntry], lists: &mut NodeLists) -> Result<Vec<TreeSwitch>, Mistake> {
    let mut names = BTreeSet::new();
    if let Some(entry) = entries.iter().find(|entry| !names.insert(&*entry.name.get_ref().0)) {
        return Err(mistake(&entry.name, "there is already a switch of this name"));
    }
    let (mut tree, mut upper) = (Vec::new(), Vec::new());
    let (mut plugged, mut uplinked) = (BTreeSet::new(), BTreeSet::new());
    for entry in entries {
        let name = entry.name.get_ref().0.clone();
        match (&entry.nodes, &entry.switches) {
            (Some(list), None) => {
                let nodes = lists.expand(list)?;
                if let Some(node) = nodes.iter().find(|&node| !plugged.insert(node.clone())) {
                    return Err(mistake(list, format!("{node} is already on another switch")));
                }
                tree.push(TreeSwitch { name, level: 0, nodes, below: Vec::new() });
            }
            (None, Some(list)) => {
                let below = list.get_ref().expand().map_err(|error| mistake(list, error))?;
                if let Some(other) = below.iter().find(|other| !names.contains(other.as_ref())) {
                    return Err(mistake(list, format!("there is no switch {other}")));
                }
                if let Some(other) = below.iter().find(|&other| !uplinked.insert(other.clone())) {
                    return Err(mistake(
                        list,
                        format!(
                            "{other} is already below another switch; describe parallel switches as one"
                        ),
                    ));
                }
                upper.push((name, list, below));
            }
            _ => return Err(mistake(&entry.name, "give a switch either nodes or switches")),
        }
    }
    for level in 1..MOST_LEVELS {
        let places: BTreeMap<String, u32> =
            tree.iter().map(|switch| switch.name.clone()).zip(0..).collect();
        upper.retain(|(name, _, below)| {
            let below = below.iter().map(|other| places.get(other.as_ref()).copied());
            let below = below.collect::<Option<Vec<u32>>>().filter(|below| !below.is_empty());
            let Some(below) = below else { return true };
            let mut nodes: Vec<NodeName> =
                below.iter().flat_map(|&place| tree[place as usize].nodes.clone()).collect();
            nodes.sort();
            tree.push(TreeSwitch { name: name.clone(), level, nodes, below });
            false
        });
    }
    match upper.first() {
        Some((name, list, _)) => Err(mistake(
            list,
            format!(
                "{name} does not lead down to nodes within {MOST_LEVELS} levels; look for a loop"
            ),
        )),
        None => Ok(tree),
    }
}
