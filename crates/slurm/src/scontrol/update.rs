//! `scontrol update`: its `Key=value` words, and the changes to nodes and partitions.

use drover_model::{
    Bytes, Escaped, NodeChange, NodeName, OutageKind, PartitionChange, PartitionState,
};
use drover_wire::call::Request;

use super::{Session, abbreviates, assignment, keyword, reserve, update_job};
use crate::failure::Failure;
use crate::options::Value;
use crate::output::Stdout;
use crate::values::{self, Invalid, duration};

/// A word of the command. One with no `=` has an empty value.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub key: &'a [u8],
    pub value: Value<'a>,
}

pub type Parser<T> = for<'a> fn(Value<'a>) -> Result<T, Invalid>;

impl Setting<'_> {
    pub fn parse<T>(self, parser: Parser<T>) -> Result<T, Failure> {
        parser(self.value).map_err(|why| {
            Failure::new(format!(
                "Invalid {} value '{}': {why}",
                Escaped(self.key),
                Escaped(self.value.0)
            ))
        })
    }
}

/// Removes the setting with this key, of which at least `fewest` letters must be given.
pub fn take<'a>(settings: &mut Vec<Setting<'a>>, name: &str, fewest: usize) -> Option<Setting<'a>> {
    let position = settings.iter().position(|setting| abbreviates(setting.key, name, fewest))?;
    Some(settings.remove(position))
}

pub fn changes<T>(
    settings: &[Setting<'_>],
    keys: &[(&str, usize, Parser<T>)],
) -> Result<Vec<T>, Failure> {
    let change = |setting: &Setting<'_>| {
        let parser = keyword(setting.key, keys).ok_or_else(|| {
            let known: Vec<&str> = keys.iter().map(|(name, ..)| *name).collect();
            let refusal =
                format!("Update of this parameter is not supported: {}", Escaped(setting.key));
            Failure {
                status: 1,
                lines: vec![refusal, format!("these can be changed: {}", known.join(" "))],
            }
        })?;
        setting.parse(parser)
    };
    settings.iter().map(change).collect()
}

pub fn nothing_to_change() -> Failure {
    Failure::new("No changes specified; add words such as TimeLimit=30 or State=RESUME")
}

pub fn settings(words: &[Bytes]) -> Vec<Setting<'_>> {
    let setting = |word| {
        let (key, value) = assignment(word);
        Setting { key, value: value.unwrap_or(Value(b"")) }
    };
    let mut settings: Vec<Setting<'_>> = words.iter().map(|word| setting(word)).collect();
    // `update job 7 ...` is `update job=7 ...`.
    if let [entity, id, ..] = words
        && !entity.contains(&b'=')
        && !id.contains(&b'=')
    {
        settings.splice(..2, [Setting { key: entity, value: Value(id) }]);
    }
    settings
}

pub fn run(session: &Session, out: &mut Stdout, words: &[Bytes]) -> Result<(), Failure> {
    let mut settings = settings(words);
    let has = |name, fewest| settings.iter().any(|setting| abbreviates(setting.key, name, fewest));
    if has("jobid", 3) || has("jobname", 4) || has("name", 4) {
        update_job::run(session, settings)
    } else if settings.iter().any(reserve::is_name_key) {
        reserve::update(session, out, settings)
    } else if let Some(nodes) = take(&mut settings, "nodename", 3) {
        update_nodes(session, nodes, settings)
    } else if let Some(name) = take(&mut settings, "partitionname", 3) {
        let name = name.parse(|value| Ok(value.text()?.to_owned()))?;
        let changes =
            Some(changes(&settings, PARTITION_KEYS)?).filter(|changes| !changes.is_empty());
        send(
            session,
            Request::UpdatePartition { name, changes: changes.ok_or_else(nothing_to_change)? },
        )
    } else {
        Err(Failure::new(
            "No valid entity in update command; name one with JobId=, NodeName=, PartitionName= or ReservationName=",
        ))
    }
}

fn send(session: &Session, request: Request) -> Result<(), Failure> {
    let reply = session.client()?.call(request);
    reply.map(drop).map_err(|error| Failure::from(error).during("slurm_update error"))
}

/// Quotes that the shell left around a text are not part of it.
pub fn unquoted(value: Value<'_>) -> Result<Option<Bytes>, Invalid> {
    match value.0 {
        [b'"', text @ .., b'"'] => Value(text).label(),
        _ => value.label(),
    }
}

fn features(value: Value<'_>) -> Result<NodeChange, Invalid> {
    Ok(NodeChange::Features(value.list()?.map(str::to_owned).collect()))
}

#[rustfmt::skip]
const NODE_KEYS: &[(&str, usize, Parser<NodeChange>)] = &[
    ("AvailableFeatures", 2, features),
    ("ActiveFeatures", 2, features),
    ("Features", 1, features),
    ("Comment", 1, |value| Ok(NodeChange::Comment(unquoted(value)?))),
    ("Reason", 1, |value| Ok(NodeChange::Reason(unquoted(value)?.ok_or("say why the node is out")?))),
    ("Weight", 1, |value| Ok(NodeChange::Weight(value.number()?))),
];

#[derive(Clone, Copy)]
enum NodeOrder {
    Drain,
    Down,
    Resume,
    /// As `Resume`, but only for drained nodes.
    Undrain,
    /// As `Resume`, and no error for a node that is in service.
    Idle,
}

const NODE_STATES: &[(&str, usize, NodeOrder)] = &[
    ("drained", 3, NodeOrder::Drain),
    ("draining", 3, NodeOrder::Drain),
    ("down", 3, NodeOrder::Down),
    ("resume", 3, NodeOrder::Resume),
    ("undrain", 3, NodeOrder::Undrain),
    ("idle", 3, NodeOrder::Idle),
];

fn update_nodes(
    session: &Session,
    list: Setting<'_>,
    mut settings: Vec<Setting<'_>>,
) -> Result<(), Failure> {
    let state = take(&mut settings, "state", 1).map(|state| {
        state.parse(|value| {
            Ok(keyword(value.0, NODE_STATES).ok_or("write DRAIN, DOWN, RESUME, UNDRAIN or IDLE")?)
        })
    });
    let state = state.transpose()?;
    // Scripts clear or set the reason as they resume a node, which then has none.
    if matches!(state, Some(NodeOrder::Resume | NodeOrder::Undrain | NodeOrder::Idle)) {
        take(&mut settings, "reason", 1);
    }
    let mut changes = changes(&settings, NODE_KEYS)?;
    let known = session.client()?.cluster()?.nodes;
    let nodes: Vec<NodeName> = if list.value.0.eq_ignore_ascii_case(b"all") {
        known.iter().map(|status| status.node.name.clone()).collect()
    } else {
        list.parse(|value| {
            Ok(Some(value.hosts()?).filter(|names| !names.is_empty()).ok_or("name a node")?)
        })?
    };
    let mut reason = || {
        let position = changes.iter().position(|change| matches!(change, NodeChange::Reason(_)));
        match position.map(|position| changes.remove(position)) {
            Some(NodeChange::Reason(reason)) => Ok(reason),
            _ => Err(Failure::new(
                "You must specify a reason when DOWNING or DRAINING a node; add Reason=TEXT",
            )),
        }
    };
    match state {
        Some(NodeOrder::Drain) => {
            reason().map(|reason| changes.push(NodeChange::Drain { reason }))?
        }
        Some(NodeOrder::Down) => {
            reason().map(|reason| changes.push(NodeChange::Down { reason }))?
        }
        Some(NodeOrder::Resume) => changes.push(NodeChange::Resume),
        Some(order @ (NodeOrder::Undrain | NodeOrder::Idle)) => {
            // A name that is not known stays, for the controller to refuse.
            let applies = |name: &&NodeName| {
                known.binary_search_by(|status| status.node.name.cmp(name)).map_or(
                    true,
                    |position| {
                        let outage = known[position].node.outage.as_ref();
                        outage.is_some_and(|outage| {
                            outage.kind == OutageKind::Drain || matches!(order, NodeOrder::Idle)
                        })
                    },
                )
            };
            let out: Vec<NodeName> = nodes.iter().filter(applies).cloned().collect();
            if !out.is_empty() {
                send(
                    session,
                    Request::UpdateNodes { nodes: out, changes: vec![NodeChange::Resume] },
                )?;
            }
        }
        None if changes.is_empty() => return Err(nothing_to_change()),
        None => {}
    }
    if changes.is_empty() { Ok(()) } else { send(session, Request::UpdateNodes { nodes, changes }) }
}

const PARTITION_STATES: &[(&str, usize, PartitionState)] = &[
    ("up", 1, PartitionState::Up),
    ("down", 2, PartitionState::Down),
    ("drain", 2, PartitionState::Drain),
    ("inactive", 1, PartitionState::Inactive),
];

#[rustfmt::skip]
const PARTITION_KEYS: &[(&str, usize, Parser<PartitionChange>)] = &[
    ("State", 2, |value| {
        Ok(PartitionChange::State(keyword(value.0, PARTITION_STATES).ok_or("write UP, DOWN, DRAIN or INACTIVE")?))
    }),
    ("PriorityTier", 9, |value| Ok(PartitionChange::PriorityTier(value.text()?.parse().map_err(|_| "write a whole number from 0 to 65535")?))),
    ("PreemptMode", 3, |value| Ok(PartitionChange::PreemptMode(value.text()?.parse()?))),
    ("GraceTime", 5, |value| Ok(PartitionChange::GraceTime(u32::try_from(duration::seconds_or_units(value.text()?)?)?))),
    ("MaxTime", 4, |value| Ok(PartitionChange::MaxTime(duration::time_limit(value.text()?)?))),
    ("Default", 7, |value| match values::yes_or_no(value.text()?)? {
        true => Ok(PartitionChange::MakeDefault),
        false => Err("one partition is always the default; make another one the default".into()),
    }),
    ("DefaultTime", 8, |value| Ok(PartitionChange::DefaultTime(duration::time_limit(value.text()?)?))),
    ("MaxNodes", 4, |value| Ok(PartitionChange::MaxNodes(match value.lowercase()?.as_str() {
        "unlimited" | "infinite" => None,
        count => Some(values::count(count)?),
    }))),
    ("PriorityJobFactor", 9, |value| Ok(PartitionChange::PriorityFactor(value.text()?.parse().map_err(|_| "write a whole number, 0 or more")?))),
    ("QOS", 2, |value| Ok(PartitionChange::Qos(Some(value.lowercase()?).filter(|name| !name.is_empty())))),
    ("Nodes", 5, |value| Ok(PartitionChange::Nodes(value.hosts()?))),
];
