//! `add`, `modify` and `delete`.

use drover_model::{AccountChange, AccountSetting, ROOT_ACCOUNT, Subject};

use super::words::{Command, Entity, allows};
use super::{Site, list, settings};
use crate::report;
use crate::values::Invalid;

/// With no changes, `lines` says so.
pub struct Proposal {
    pub changes: Vec<AccountChange>,
    pub lines: Vec<String>,
}

impl Proposal {
    fn new(
        changes: Vec<AccountChange>,
        heading: &str,
        subjects: &[Subject],
        otherwise: &str,
    ) -> Self {
        let line = |subject: &Subject| match subject {
            Subject::Account(name) | Subject::Qos(name) => format!("  {name}"),
            Subject::User { account, user } => format!("  U = {user:<9} A = {account}"),
        };
        let lines = match changes.is_empty() {
            true => vec![otherwise.to_owned()],
            false => [heading.to_owned()].into_iter().chain(subjects.iter().map(line)).collect(),
        };
        Self { changes, lines }
    }
}

fn check_place(site: &Site, command: &Command) -> Result<(), Invalid> {
    let own = &site.cluster.settings.cluster_name;
    if let Some(other) =
        command.conditions.clusters.iter().find(|name| !name.eq_ignore_ascii_case(own))
    {
        return Err(format!(
            "there is no cluster {other}; this one is {own}, as its configuration says"
        )
        .into());
    } else if command.conditions.partitions.iter().any(|name| !name.is_empty()) {
        return Err(
            "an association holds in every partition; to limit one partition, give it a QOS".into(),
        );
    }
    Ok(())
}

pub fn add(site: &Site, command: &Command) -> Result<Proposal, Invalid> {
    check_place(site, command)?;
    let (named, mut settings) =
        (&command.conditions, settings::parse(&command.settings, command.entity)?);
    let (heading, mut subjects): (_, Vec<Subject>) = match command.entity {
        Entity::Account => {
            (" Adding Account(s)", named.accounts.iter().cloned().map(Subject::Account).collect())
        }
        Entity::Qos => (" Adding QOS(s)", named.qos.iter().cloned().map(Subject::Qos).collect()),
        Entity::User => {
            let accounts = if named.accounts.is_empty() {
                settings.default_account.as_slice()
            } else {
                &named.accounts
            };
            if accounts.is_empty() {
                return Err("Need name of account to add user to; write account=NAME".into());
            }
            let pairs = named.users.iter().flat_map(|user| {
                accounts
                    .iter()
                    .map(|account| Subject::User { account: account.clone(), user: user.clone() })
            });
            (" Adding User(s)", pairs.collect())
        }
        Entity::Cluster => return Err("the cluster exists already, and need not be added".into()),
        _ => return Err("only an account, a user or a QOS can be added".into()),
    };
    if subjects.is_empty() {
        return Err("Need name of what to add; write it after the word account, user or qos".into());
    }
    for user in named.users.iter().filter(|&user| uzers::get_user_by_name(user).is_none()) {
        if let Some(known) = user.parse().ok().and_then(uzers::get_user_by_uid) {
            let name = known.name().display();
            return Err(format!("{user} is the number of the user {name}; write the name").into());
        }
        report::warning(format_args!("this machine knows no user {user}; check the spelling"));
    }
    subjects.sort();
    subjects.dedup();
    subjects.retain(|subject| !site.accounts.contains(subject));
    // An account belongs to its parent's organization unless another is named, which comes later.
    let organization = settings.each.iter().find_map(|setting| match setting {
        AccountSetting::Parent(parent) if parent != ROOT_ACCOUNT => Some(parent.as_str().into()),
        _ => None,
    });
    settings.each.splice(..0, organization.map(AccountSetting::Organization));
    let mut changes: Vec<_> = subjects.iter().cloned().map(AccountChange::Add).collect();
    // A user's default is the first account that was named.
    let first = named.accounts.first().filter(|_| settings.default_account.is_none());
    for subject in &subjects {
        if matches!(subject, Subject::User { account, user } if Some(account) == first && !site.accounts.default_accounts.contains_key(user))
        {
            changes.push(AccountChange::Set(subject.clone(), AccountSetting::MakeDefault));
        }
    }
    changes.extend(setting(&subjects, &settings));
    Ok(Proposal::new(changes, heading, &subjects, " Nothing new added."))
}

pub fn modify(site: &Site, command: &Command) -> Result<Proposal, Invalid> {
    let subjects = selected(site, command)?;
    let settings = settings::parse(&command.settings, command.entity)?;
    if command.settings.is_empty() {
        return Err("You didn't give me anything to set; write `set KEY=VALUE`".into());
    }
    let heading = match command.entity {
        Entity::User if settings.each.is_empty() => " Modified users...",
        Entity::User => " Modified user associations...",
        Entity::Qos => " Modified qos...",
        _ => " Modified account associations...",
    };
    Ok(Proposal::new(setting(&subjects, &settings), heading, &subjects, " Nothing modified"))
}

pub fn delete(site: &Site, command: &Command) -> Result<Proposal, Invalid> {
    let subjects = selected(site, command)?;
    if !command.settings.is_empty() {
        return Err("delete takes no `set`; use modify".into());
    }
    let heading = match command.entity {
        Entity::User => " Deleting users...",
        Entity::Qos => " Deleting QOS(s)...",
        _ => " Deleting accounts...",
    };
    let changes = subjects.iter().cloned().map(AccountChange::Remove).collect();
    Ok(Proposal::new(changes, heading, &subjects, " Nothing deleted"))
}

fn setting(subjects: &[Subject], settings: &settings::Settings) -> Vec<AccountChange> {
    let mut changes = Vec::new();
    for subject in subjects {
        changes.extend(
            settings
                .each
                .iter()
                .map(|setting| AccountChange::Set(subject.clone(), setting.clone())),
        );
        if let (Subject::User { user, .. }, Some(account)) = (subject, &settings.default_account) {
            let default = Subject::User { account: account.clone(), user: user.clone() };
            changes.push(AccountChange::Set(default, AccountSetting::MakeDefault));
        }
    }
    changes
}

fn selected(site: &Site, command: &Command) -> Result<Vec<Subject>, Invalid> {
    check_place(site, command)?;
    if command.conditions.is_empty() {
        return Err("say which records are meant, by name or with `where`".into());
    }
    let places = list::associations(site, &command.conditions).into_iter().map(|(_, place)| place);
    Ok(match command.entity {
        Entity::Account => {
            places.filter(|place| place.user.is_none()).map(|place| place.subject()).collect()
        }
        Entity::User => {
            places.filter(|place| place.user.is_some()).map(|place| place.subject()).collect()
        }
        Entity::Cluster => vec![Subject::Account(ROOT_ACCOUNT.to_owned())],
        Entity::Qos if command.conditions.qos.is_empty() => {
            return Err("name the QOS that is meant".into());
        }
        Entity::Qos => {
            let named =
                site.accounts.qos.keys().filter(|name| allows(&command.conditions.qos, name));
            named.cloned().map(Subject::Qos).collect()
        }
        _ => return Err("only an account, a user or a QOS can be changed".into()),
    })
}
