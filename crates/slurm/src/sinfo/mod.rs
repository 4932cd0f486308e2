//! `sinfo`: nodes, grouped by whatever the chosen columns would show differently.

mod json;
mod options;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Write;
use std::rc::Rc;

use drover_client::Client;

use crate::failure::Failure;
use crate::output::{self, Context, Field, Order};
use crate::records::node::{Group, RANGES, SHARED, SINFO};
use crate::records::partition;
use crate::records::reservation::{self, RESERVATIONS};
use crate::view;
pub(crate) use options::GRAMMAR;
use options::Settings;

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut settings = Settings::default();
    view::refuse_operands(&GRAMMAR.read(&mut settings, arguments)?)?;
    let view = &settings.view;
    if view.print_field_help(&SINFO)? {
        return Ok(0);
    }
    let mut columns = view.columns(default_format(&settings), &SINFO)?;
    let order = Order::new(view.sort.as_deref().unwrap_or(default_order(&settings)), &SINFO)?;
    let shown: Vec<_> =
        if view.json { SINFO.fields().collect() } else { columns.fields().collect() };
    let client = Client::discover()?;
    view.repeat(|out| {
        let cluster = client.cluster()?;
        view.clusters.check(&cluster)?;
        let mut context = view.context();
        context.cluster.clone_from(&cluster.settings.cluster_name);
        let partitions = partition::groups(&cluster);
        let groups = group(partitions.clone(), &settings, &shown, &context);
        let groups: Vec<_> = order.sorted(groups, &context).collect();
        match (settings.reservations, view.json) {
            (true, is_json) => {
                context.durations = output::DurationStyle::Full;
                let periods = reservation::periods(&cluster, context.now);
                if is_json {
                    let object = |period| output::json::record(period, &RESERVATIONS, &context);
                    let objects = periods.iter().map(object);
                    output::json::write_document(out, "reservations", objects, &context)?;
                } else if periods.is_empty() {
                    writeln!(out, "No reservations in the system")?;
                } else {
                    reservation::write_table(out, &periods, !view.no_heading, &context)?;
                }
            }
            (false, true) => {
                let objects = groups
                    .iter()
                    .map(|group| json::group(group, &partitions[group.position], &context));
                output::json::write_document(out, "sinfo", objects, &context)?;
            }
            (false, false) => {
                columns.fit(&groups, &context);
                view.write_heading(out, &columns, &context)?;
                columns.write_rows(out, groups, &context)?;
            }
        }
        Ok(())
    })
}

fn default_format(settings: &Settings) -> &'static str {
    match (settings, settings.view.long) {
        (Settings { summary: true, .. }, _) => "%#P %.5a %.10l %.16F %N",
        (Settings { each_node: true, .. }, false) => "%#N %.6D %.#P %6t",
        (Settings { each_node: true, .. }, true) => {
            "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"
        }
        (Settings { reasons: true, .. }, false) => "%20E %9u %19H %N",
        (Settings { reasons: true, .. }, true) => "%20E %12U %19H %6t %N",
        (_, false) => "%#P %.5a %.10l %.6D %.6t %N",
        (_, true) => "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N",
    }
}

fn default_order(settings: &Settings) -> &'static str {
    if settings.each_node { "N" } else { "#P,-t" }
}

fn group(
    partitions: Vec<Group>,
    settings: &Settings,
    shown: &[&'static Field<Group>],
    context: &Context,
) -> Vec<Group> {
    let among = |section: &[Field<Group>]| -> Vec<&'static Field<Group>> {
        shown
            .iter()
            .copied()
            .filter(|field| section.iter().any(|known| known.name() == field.name()))
            .collect()
    };
    let by_partition = among(partition::FIELDS);
    let by_size = if settings.exact { among(RANGES) } else { Vec::new() };
    let dividing = [by_partition.clone(), among(SHARED), by_size].concat();
    let lists_empty = !settings.each_node && !settings.reasons && !by_partition.is_empty();

    let mut groups: Vec<Group> = Vec::new();
    let mut positions: HashMap<Vec<String>, usize> = HashMap::new();
    let named = |whole: &Group| {
        settings.partitions.as_ref().is_none_or(|names| names.contains(&whole.partition.name))
    };
    for mut whole in partitions.into_iter().filter(named) {
        let mut nodes = std::mem::take(&mut whole.nodes);
        nodes.retain(|node| settings.selects(node));
        if nodes.is_empty() && lists_empty {
            groups.push(whole.clone());
        }
        for node in nodes {
            let single = Group { nodes: vec![Rc::clone(&node)], ..whole.clone() };
            if settings.each_node {
                groups.push(single);
                continue;
            }
            let key = dividing
                .iter()
                .map(|field| (field.read)(&single, context).to_text(context))
                .collect();
            let position = *positions.entry(key).or_insert(groups.len());
            match groups.get_mut(position) {
                Some(group) => group.nodes.push(node),
                None => groups.push(single),
            }
        }
    }
    // A node in several partitions counts once where they share a row.
    for group in &mut groups {
        group.nodes.sort_by(|left, right| left.node.name.cmp(&right.node.name));
        group.nodes.dedup_by(|left, right| Rc::ptr_eq(left, right));
    }
    groups
}
