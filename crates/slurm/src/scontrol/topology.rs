//! `scontrol show topology`: the switch tree, or the part of it above one node or at one switch.

use std::io::Write;

use drover_model::{Bytes, TreeSwitch, hostlist};
use serde_json::json;

use super::Session;
use crate::failure::Failure;
use crate::output::{Stdout, json};

pub fn show(session: &Session, out: &mut Stdout, names: &[Bytes]) -> Result<(), Failure> {
    let switches = session.client()?.cluster()?.settings.switch_tree.switches;
    let is_named = |switch: &TreeSwitch, name: &Bytes| {
        let mut names = switch.nodes.iter().map(|node| &**node).chain([&*switch.name]);
        names.any(|own| own.as_bytes() == &name[..])
    };
    if let Some(name) =
        names.iter().find(|name| !switches.iter().any(|switch| is_named(switch, name)))
    {
        return Err(Failure::new(format!(
            "Topology information contains no switch or node named {name}"
        )));
    }
    let below = |switch: &TreeSwitch| {
        hostlist::compress(
            switch.below.iter().filter_map(|&place| Some(&switches.get(place as usize)?.name)),
        )
    };
    let shown = switches
        .iter()
        .filter(|switch| names.is_empty() || names.iter().any(|name| is_named(switch, name)));
    if session.json {
        let objects = shown.map(|switch| {
            let nodes = hostlist::compress(&switch.nodes);
            json!({"name": switch.name, "level": switch.level, "nodes": nodes, "switches": below(switch)})
        });
        return Ok(json::write_document(out, "topology", objects, &session.context()?)?);
    } else if switches.is_empty() {
        return session.inform(out, "No topology information available");
    }
    for switch in shown {
        let (name, level, nodes) = (&switch.name, switch.level, hostlist::compress(&switch.nodes));
        write!(out, "SwitchName={name} Level={level} LinkSpeed=1 Nodes={nodes}")?;
        match switch.below.is_empty() {
            true => writeln!(out)?,
            false => writeln!(out, " Switches={}", below(switch))?,
        }
    }
    Ok(())
}
