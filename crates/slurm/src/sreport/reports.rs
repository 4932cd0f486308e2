//! The rows of each report.

use std::collections::BTreeMap;

use drover_model::{Account, Accounts, ROOT_ACCOUNT, Spent, Tres};
use drover_wire::call::ClusterStatus;

use super::Options;
use super::fields::Row;
use super::request::{Kind, Request};
use super::usage::Used;

/// An account, a user, and their use.
type Line = (String, String, Spent);

pub fn rows(
    request: &Request,
    options: &Options,
    cluster: &ClusterStatus,
    mut accounts: Accounts,
    used: &Used,
) -> Vec<Row> {
    // Labels, and accounts and users that have since been removed, are listed with the rest.
    for (account, user) in used.keys() {
        let beneath_root =
            || Account { parent: Some(ROOT_ACCOUNT.to_owned()), ..Account::default() };
        accounts
            .accounts
            .entry(account.clone())
            .or_insert_with(beneath_root)
            .users
            .entry(user.clone())
            .or_default();
    }
    let is_wanted = |account: &str| {
        let is_named =
            |name: &str| request.accounts.iter().any(|wanted| wanted.eq_ignore_ascii_case(name));
        request.accounts.is_empty()
            || accounts.lineage(account, None).any(|above| is_named(above.account))
    };
    let lines = used
        .iter()
        .filter(|((account, user), _)| {
            is_wanted(account) && (request.users.is_empty() || request.users.contains(user))
        })
        .map(|((account, user), &spent)| (account.clone(), user.clone(), spent));
    let resources =
        if options.resources.is_empty() { &[Tres::Cpus][..] } else { &options.resources };
    let lines = match request.kind {
        Kind::Utilization => {
            let mut total = Spent::default();
            used.values().for_each(|&spent| total.include(spent));
            vec![(String::new(), String::new(), total)]
        }
        Kind::AccountsByUser => tree(request, &accounts, lines.collect(), is_wanted),
        Kind::UsersByAccount | Kind::TopUsers => ranked(request, lines.collect(), resources[0]),
    };
    let seconds = request.until.seconds_since(request.from) as f64;
    let row = |(account, user, spent): &Line, tres: Tres| Row {
        account: account.clone(),
        user: user.clone(),
        tres,
        used: spent.of(tres),
        capacity: capacity(cluster, tres) as f64 * seconds,
        unit: options.unit,
    };
    lines.iter().flat_map(|line| resources.iter().map(|&tres| row(line, tres))).collect()
}

/// Each account with all that is beneath it, and then its users.
fn tree(
    request: &Request,
    accounts: &Accounts,
    lines: Vec<Line>,
    is_wanted: impl Fn(&str) -> bool,
) -> Vec<Line> {
    let mut totals: BTreeMap<_, Spent> = BTreeMap::new();
    for (account, user, spent) in &lines {
        let levels = if request.users.is_empty() { usize::MAX } else { 1 };
        for place in accounts.lineage(account, Some(user)).take(levels) {
            totals.entry((place.account, place.user)).or_default().include(*spent);
        }
    }
    let places = accounts.walk().into_iter().filter(|(_, place)| is_wanted(place.account));
    places
        .filter_map(|(depth, place)| {
            let spent = *totals.get(&(place.account, place.user))?;
            let indent = " ".repeat(if request.as_tree { depth } else { 0 });
            Some((indent + place.account, place.user.unwrap_or_default().to_owned(), spent))
        })
        .collect()
}

/// The heaviest first.
fn ranked(request: &Request, mut lines: Vec<Line>, tres: Tres) -> Vec<Line> {
    if request.groups_accounts {
        lines.sort_by(|left, right| left.1.cmp(&right.1));
        lines.dedup_by(|(account, user, spent), kept| {
            let is_same = *user == kept.1;
            if is_same {
                kept.0.extend([", ", account.as_str()]);
                kept.2.include(*spent);
            }
            is_same
        });
    }
    lines.sort_by(|left, right| right.2.of(tres).total_cmp(&left.2.of(tres)));
    if request.kind == Kind::TopUsers {
        lines.truncate(request.top_count);
    }
    lines
}

fn capacity(cluster: &ClusterStatus, tres: Tres) -> u64 {
    let amounts = cluster.nodes.iter().map(|status| match tres {
        Tres::Cpus => status.node.facts.topology.cpus().into(),
        Tres::Megabytes => status.node.facts.memory_mb,
        Tres::Nodes => 1,
        Tres::Gpus => status.gpus.len() as u64,
    });
    amounts.fold(0, u64::saturating_add)
}
