//! A row of `sinfo` as `--json` nests it.

use drover_model::NodeStatus;
use serde_json::{Value as Json, json};

use crate::output::json::{number, record};
use crate::output::{Context, Value};
use crate::records::gres;
use crate::records::node::{self, Group, Quantity};
use crate::records::partition::PARTITIONS;

pub fn group(group: &Group, partition: &Group, context: &Context) -> Json {
    let range = |quantity: Quantity| {
        let (least, most) = group.range(quantity).unwrap_or_default();
        json!({"minimum": least, "maximum": most})
    };
    let census = |[allocated, idle, other, total]: node::Census| json!({"allocated": allocated, "idle": idle, "other": other, "total": total});
    let first = group.nodes.first();
    let features = first.map(|node| node.features.join(",")).unwrap_or_default();
    let gres = |read: fn(&NodeStatus) -> Value<'static>| {
        first.map(|node| read(node).or("").to_text(context)).unwrap_or_default()
    };
    let outage = group.outage();
    let free = group.range(node::FREE_MEMORY);
    let megabytes = |count: Option<u64>| number(count.and_then(|count| count.try_into().ok()));
    let state = group.state().map(|state| state.with_flags()).unwrap_or_default();
    let comment = first.and_then(|node| node.node.comment.as_deref()).unwrap_or_default();

    let mut object = json!({
        "port": {"minimum": 0, "maximum": 0},
        "node": {"state": state.split_terminator('+').collect::<Json>()},
        "nodes": census(group.node_census()),
        "cpus": census(group.cpu_census()),
        "sockets": range(node::SOCKETS),
        "cores": range(node::CORES),
        "threads": range(node::THREADS),
        "disk": range(node::DISK),
        "memory": range(node::MEMORY),
        "weight": range(node::WEIGHT),
        "features": {"total": features, "active": features},
        "gres": {"total": gres(gres::offered), "used": gres(gres::used)},
        "cluster": context.cluster,
        "comment": String::from_utf8_lossy(comment),
        "extra": "",
        "reason": {
            "description": String::from_utf8_lossy(outage.map_or(&[], |outage| &outage.reason)),
            "time": outage.map_or(0, |outage| outage.since.seconds()),
            "user": outage.and_then(|outage| outage.by.as_deref()).unwrap_or_default(),
        },
        "reservation": first.and_then(|node| node.reservation.as_deref()).unwrap_or_default(),
        "partition": record(partition, &PARTITIONS, context),
    });
    object["nodes"]["hostnames"] = group.host_names().into();
    object["nodes"]["addresses"] = group.host_names().into();
    object["nodes"]["nodes"] = group.nodes.iter().map(|node| &*node.node.name).collect();
    for bound in ["minimum", "maximum"] {
        object["cpus"][bound] = range(node::CPUS)[bound].take();
    }
    object["cpus"]["load"] = range(node::LOAD);
    object["memory"]["free"] = json!({
        "minimum": megabytes(free.map(|(least, _)| least)),
        "maximum": megabytes(free.map(|(_, most)| most)),
    });
    object["memory"]["allocated"] = first.map_or(0, |node| node.allocated_memory_mb).into();
    object
}
