//! `show`.

use drover_model::{Association, LimitScope, Qos, ROOT_ACCOUNT, Tres};

use super::fields::{Row, TABLE};
use super::words::{Command, Conditions, Entity, allows};
use super::{Options, Site, lists_users};
use crate::failure::Failure;
use crate::output;

const ASSOCIATION: &str = "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,\
    GrpTRESMins,MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins";
const USER_AND_ASSOCIATION: &str = "User,DefaultAccount,Admin,Cluster,Account,Partition,Share,Priority,\
    MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
const ACCOUNT_AND_ASSOCIATION: &str = "Account,Description,Organization,Cluster,ParentName,User,Share,\
    Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,GrpWall,GrpCPUMins,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,\
    MaxWall,MaxCPUMins,QOS,DefaultQOS";
const QOS: &str = "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags,UsageThres,UsageFactor,\
    GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,\
    MaxTRESPU,MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA,MinTRES";
const CLUSTER: &str = "Cluster,ControlHost,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS";

pub fn show(site: &Site, command: &Command, mut options: Options) -> Result<u8, Failure> {
    let conditions = &command.conditions;
    let with_associations = options.with_associations || conditions.with_associations;
    let usual = match (command.entity, with_associations) {
        (Entity::Association, _) => ASSOCIATION,
        (Entity::User, true) => USER_AND_ASSOCIATION,
        (Entity::User, false) => "User,DefaultAccount,Admin",
        (Entity::Account, true) => ACCOUNT_AND_ASSOCIATION,
        (Entity::Account, false) => "Account,Description,Organization",
        (Entity::Qos, _) => QOS,
        (Entity::Cluster, _) => CLUSTER,
        (Entity::Tres, _) => "Type,Name%15",
        (Entity::Wckey, _) => "WCKey,Cluster,User",
    };
    let chosen = conditions.format.iter().map(String::as_str);
    let fields: Vec<&str> =
        if conditions.format.is_empty() { usual.split(',').collect() } else { chosen.collect() };
    let shaped = |field: &str| match conditions.as_tree
        && ["account", "acct"].contains(&&*field.to_ascii_lowercase())
    {
        true => "Account%-20".to_owned(),
        false => field.to_owned(),
    };
    options.style.fields = fields.into_iter().map(shaped).collect();
    let Some(layout) = options.style.report(usual, &TABLE)? else { return Ok(0) };
    let mut context = options.style.context();
    context.cluster = site.cluster.settings.cluster_name.clone();
    output::with_stdout(|out| {
        if !options.style.no_heading {
            layout.write_heading(out, &context)?;
        }
        rows(site, command, with_associations)
            .iter()
            .try_for_each(|row| layout.write_row(out, row, &context))?;
        Ok(0)
    })
}

fn rows(site: &Site, command: &Command, with_associations: bool) -> Vec<Row> {
    let conditions = &command.conditions;
    let mut places = associations(site, conditions);
    let lists_users = lists_users(&site.accounts);
    places.retain(|(_, place)| lists_users || place.user.is_none());
    match command.entity {
        Entity::Association => {}
        Entity::Account => {
            places.retain(|(_, place)| {
                with_associations || place.user.is_none() || !conditions.users.is_empty()
            });
            places.sort_by_key(|(_, place)| place.account);
            if !with_associations {
                places.dedup_by_key(|(_, place)| place.account);
            }
        }
        Entity::User => {
            places.retain(|(_, place)| place.user.is_some());
            places.sort_by_key(|(_, place)| place.user);
            if !with_associations {
                places.dedup_by_key(|(_, place)| place.user);
            }
        }
        Entity::Cluster => {
            places.retain(|(_, place)| (place.account, place.user) == (ROOT_ACCOUNT, None))
        }
        Entity::Qos => {
            let named = site.accounts.qos.values().filter(|qos| allows(&conditions.qos, &qos.name));
            return named.map(qos_row).collect();
        }
        Entity::Tres => return Tres::ALL.into_iter().map(tres_row).collect(),
        // A job's wckey is a label, and none is registered.
        Entity::Wckey => return Vec::new(),
    }
    places
        .into_iter()
        .map(|(depth, place)| association_row(site, conditions, depth, place))
        .collect()
}

/// Those that meet the conditions, in the order of the tree, each with its depth.
pub fn associations<'a>(site: &'a Site, conditions: &Conditions) -> Vec<(usize, Association<'a>)> {
    let (accounts, cluster) = (&site.accounts, &site.cluster.settings.cluster_name);
    let is_here = conditions.clusters.is_empty()
        || conditions.clusters.iter().any(|name| name.eq_ignore_ascii_case(cluster));
    let mut places = accounts.walk();
    places.retain(|(_, place)| {
        let above = || accounts.lineage(place.account, None);
        let levels = if conditions.with_subaccounts { usize::MAX } else { 1 };
        let default = place
            .user
            .and_then(|user| accounts.default_accounts.get(user))
            .map_or("", String::as_str);
        let may_use =
            |name: &String| accounts.allowed_qos(place.account, place.user).contains(name);
        is_here
            && allows(&conditions.partitions, "")
            && above().take(levels).any(|above| allows(&conditions.accounts, above.account))
            && allows(&conditions.users, place.user.unwrap_or_default())
            && allows(&conditions.parents, above().nth(1).map_or("", |parent| parent.account))
            && allows(&conditions.default_accounts, default)
            && (conditions.qos.is_empty() || conditions.qos.iter().any(may_use))
            && (!conditions.only_defaults || default == place.account)
    });
    places
}

fn association_row(
    site: &Site,
    conditions: &Conditions,
    depth: usize,
    place: Association<'_>,
) -> Row {
    let (accounts, Association { account, user, terms }) = (&site.accounts, place);
    let record = &accounts.accounts[account];
    let mut row = Row {
        account: format!("{}{account}", " ".repeat(if conditions.as_tree { depth } else { 0 })),
        user: user.unwrap_or_default().to_owned(),
        parent: record.parent.clone().filter(|_| user.is_none()).unwrap_or_default(),
        description: record.description.clone(),
        organization: record.organization.clone(),
        default_account: user
            .and_then(|user| accounts.default_accounts.get(user))
            .cloned()
            .unwrap_or_default(),
        administrators: [0, site.cluster.controller.uid]
            .into_iter()
            .chain(site.cluster.settings.administrators.clone())
            .collect(),
        control_host: site.cluster.controller.host.clone(),
        shares: terms.shares.map_or("parent".to_owned(), |shares| shares.to_string()),
        limits: terms.limits.clone(),
        allowed_qos: terms.qos.clone().unwrap_or_default(),
        default_qos: terms.default_qos.clone().unwrap_or_default(),
        ..Row::default()
    };
    if !conditions.without_inherited_limits {
        let inherited = accounts.lineage(account, user).flat_map(|above| &above.terms.limits);
        for (&kind, &bound) in inherited.filter(|(kind, _)| kind.scope != LimitScope::Group) {
            row.limits.entry(kind).or_insert(bound);
        }
        row.allowed_qos = accounts.allowed_qos(account, user);
        row.default_qos = accounts.default_qos(account, user).unwrap_or_default().to_owned();
    }
    row
}

fn qos_row(qos: &Qos) -> Row {
    Row {
        name: qos.name.clone(),
        description: qos.description.clone(),
        limits: qos.limits.clone(),
        qos: Some(qos.clone()),
        ..Row::default()
    }
}

fn tres_row(tres: Tres) -> Row {
    let (kind, name) = tres.slurm_name().split_once('/').unwrap_or((tres.slurm_name(), ""));
    Row { kind, name: name.to_owned(), ..Row::default() }
}
