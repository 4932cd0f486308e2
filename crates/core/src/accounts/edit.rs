//! Changing the accounts. Changes are tried on a copy, so that all are made or none.

use std::collections::BTreeSet;

use drover_model::limits::{
    ACCOUNT_DEPTH, ACCOUNT_NAME_BYTES, ASSOCIATIONS, LABEL_BYTES, QOS_COUNT,
};
use drover_model::{
    Account, AccountChange, AccountSetting, Accounts, Escaped, LimitKind, Limits, NORMAL_QOS, Qos,
    ROOT_ACCOUNT, Refusal, RefusalKind, Subject, Terms,
};

use crate::{Caller, Cluster};

impl Cluster {
    pub fn change_accounts(
        &mut self,
        caller: Caller,
        changes: &[AccountChange],
    ) -> Result<(), Refusal> {
        caller.may_administer("change accounts, users and QOS")?;
        let mut accounts = self.accounts().clone();
        changes
            .iter()
            .try_for_each(|change| match change {
                AccountChange::Add(subject) => add(&mut accounts, subject),
                AccountChange::Set(subject, setting) => set(&mut accounts, subject, setting),
                AccountChange::Remove(subject) => remove(&mut accounts, subject),
            })
            .and_then(|()| settle_defaults(&mut accounts))
            .and_then(|()| check_whole(&accounts))
            .and_then(|()| self.check_nothing_orphaned(&accounts))
            .map_err(|problem| RefusalKind::InvalidRequest.because(problem))?;

        let reset: BTreeSet<&Subject> = changes
            .iter()
            .filter_map(|change| match change {
                AccountChange::Set(subject, AccountSetting::ResetUsage) => Some(subject),
                _ => None,
            })
            .collect();
        let books = &mut self.jobs.books;
        books.charges.forget(|subject| match subject {
            Subject::User { account, user } => {
                !accounts.accounts.contains_key(account)
                    || accounts
                        .lineage(account, Some(user))
                        .any(|place| reset.contains(&place.subject()))
            }
            _ => !accounts.contains(subject) || reset.contains(subject),
        });
        (books.accounts, books.has_changed) = (accounts, true);
        self.reopen_books();
        Ok(())
    }

    pub(crate) fn known_qos(&self, name: String) -> Result<String, Refusal> {
        require(self.accounts(), Subject::Qos(name.clone()))
            .map_err(|problem| RefusalKind::InvalidQos.because(problem))?;
        Ok(name)
    }

    fn check_nothing_orphaned(&self, next: &Accounts) -> Result<(), String> {
        let present = self.accounts();
        let is_lost = |subject: &Subject| present.contains(subject) && !next.contains(subject);
        for partition in &self.settings.partitions {
            if let Some(qos) = partition.qos.clone().map(Subject::Qos).filter(is_lost) {
                return Err(format!(
                    "partition {} takes its limits from {qos}; change the partition first",
                    partition.name
                ));
            }
        }
        for job in self.jobs.iter().filter(|job| !job.is_finished()) {
            let own = present.lineage_of(job).next().map(|place| place.subject());
            let qos = present.qos_of(job).map(|qos| Subject::Qos(qos.name.clone()));
            if let Some(subject) = own.into_iter().chain(qos).find(is_lost) {
                return Err(format!(
                    "{subject} still has job {}; wait for its jobs, or cancel them",
                    job.reference()
                ));
            }
        }
        Ok(())
    }
}

fn missing(subject: &Subject) -> String {
    format!("there is no {subject}; add it with `sacctmgr add` first")
}

fn require(accounts: &Accounts, subject: Subject) -> Result<(), String> {
    if accounts.contains(&subject) { Ok(()) } else { Err(missing(&subject)) }
}

fn account_mut<'a>(accounts: &'a mut Accounts, name: &str) -> Result<&'a mut Account, String> {
    accounts.accounts.get_mut(name).ok_or_else(|| missing(&Subject::Account(name.to_owned())))
}

fn add(accounts: &mut Accounts, subject: &Subject) -> Result<(), String> {
    let (Subject::Account(name) | Subject::Qos(name) | Subject::User { user: name, .. }) = subject;
    let is_allowed = |letter: char| letter.is_alphanumeric() || "_-.@+$/:".contains(letter);
    if !(1..=ACCOUNT_NAME_BYTES).contains(&name.len())
        || !name.chars().all(is_allowed)
        || name.starts_with(['-', '+'])
    {
        return Err(format!(
            "\"{}\" is not a name; use up to {ACCOUNT_NAME_BYTES} letters, digits, '_', '-' and '.'",
            Escaped(name.as_bytes())
        ));
    } else if accounts.contains(subject) {
        return Err(format!("there is already a {subject}; change it with `sacctmgr modify`"));
    }
    match subject {
        Subject::Account(_) => {
            let account = Account {
                parent: Some(ROOT_ACCOUNT.to_owned()),
                description: name.as_str().into(),
                organization: name.as_str().into(),
                ..Account::default()
            };
            accounts.accounts.insert(name.clone(), account);
        }
        Subject::User { account, user } => {
            account_mut(accounts, account)?.users.insert(user.clone(), Terms::default());
            accounts.default_accounts.entry(user.clone()).or_insert_with(|| account.clone());
        }
        Subject::Qos(_) => _ = accounts.qos.insert(name.clone(), Qos::named(name)),
    }
    Ok(())
}

fn remove(accounts: &mut Accounts, subject: &Subject) -> Result<(), String> {
    require(accounts, subject.clone())?;
    match subject {
        Subject::Account(name) if name != ROOT_ACCOUNT => _ = accounts.accounts.remove(name),
        Subject::User { account, user } if account != ROOT_ACCOUNT || user != "root" => {
            account_mut(accounts, account)?.users.remove(user);
        }
        Subject::Qos(name) if name != NORMAL_QOS => {
            accounts.qos.remove(name);
            accounts.qos.values_mut().for_each(|qos| _ = qos.preempt.remove(name));
            for account in accounts.accounts.values_mut() {
                for terms in account.users.values_mut().chain([&mut account.terms]) {
                    terms.qos.take_if(|list| list.remove(name) && list.is_empty());
                    terms.default_qos.take_if(|default| default == name);
                }
            }
        }
        _ => return Err(format!("{subject} is always there, and cannot be removed")),
    }
    Ok(())
}

fn set(accounts: &mut Accounts, subject: &Subject, setting: &AccountSetting) -> Result<(), String> {
    use AccountSetting::*;
    require(accounts, subject.clone())?;
    let named_qos = match setting {
        AllowedQos(list) | Preempt(list) => &list.added[..],
        DefaultQos(name) => name.as_slice(),
        Description(text) | Organization(text) if text.len() > LABEL_BYTES => {
            return Err(format!(
                "a description or organization is at most {LABEL_BYTES} bytes; shorten it"
            ));
        }
        _ => &[],
    };
    named_qos.iter().try_for_each(|name| require(accounts, Subject::Qos(name.clone())))?;
    let misfit = || format!("{subject} has no such setting; see `sacctmgr --help`");
    let (account, user) = match subject {
        Subject::Qos(name) => {
            let qos = accounts.qos.get_mut(name);
            return qos.and_then(|qos| set_on_qos(qos, setting)).ok_or_else(misfit);
        }
        Subject::Account(account) => (account, None),
        Subject::User { account, user } => (account, Some(user.as_str())),
    };
    match (setting, user) {
        (Parent(parent), None) => {
            require(accounts, Subject::Account(parent.clone()))?;
            if accounts.lineage(parent, None).any(|above| above.account == account) {
                return Err(format!(
                    "{subject} cannot be put beneath itself; choose another parent"
                ));
            }
            account_mut(accounts, account)?.parent = Some(parent.clone());
        }
        (Description(text), None) => account_mut(accounts, account)?.description = text.clone(),
        (Organization(text), None) => account_mut(accounts, account)?.organization = text.clone(),
        (MakeDefault, Some(user)) => {
            _ = accounts.default_accounts.insert(user.to_owned(), account.clone())
        }
        _ => {
            let allowed = accounts.allowed_qos(account, user);
            let record = account_mut(accounts, account)?;
            let terms = user.map_or(Some(&mut record.terms), |user| record.users.get_mut(user));
            terms.and_then(|terms| set_on_terms(terms, setting, allowed)).ok_or_else(misfit)?;
        }
    }
    Ok(())
}

fn set_on_terms(
    terms: &mut Terms,
    setting: &AccountSetting,
    mut allowed: BTreeSet<String>,
) -> Option<()> {
    match setting {
        AccountSetting::Shares(shares) => terms.shares = *shares,
        AccountSetting::Limit(kind, bound) => set_limit(&mut terms.limits, *kind, *bound, false)?,
        AccountSetting::AllowedQos(change) => {
            change.apply_to(&mut allowed);
            terms.qos = Some(allowed).filter(|list| !(list.is_empty() && change.replaces));
        }
        AccountSetting::DefaultQos(name) => terms.default_qos = name.clone(),
        AccountSetting::ResetUsage => {}
        _ => return None,
    }
    Some(())
}

fn set_on_qos(qos: &mut Qos, setting: &AccountSetting) -> Option<()> {
    match setting {
        AccountSetting::Description(text) => qos.description = text.clone(),
        AccountSetting::Limit(kind, bound) => set_limit(&mut qos.limits, *kind, *bound, true)?,
        AccountSetting::Priority(priority) => qos.priority = *priority,
        AccountSetting::DenyOnLimit(denies) => qos.denies_on_limit = *denies,
        AccountSetting::UsageFactor(factor) => qos.usage_factor = *factor,
        AccountSetting::Preempt(change) => change.apply_to(&mut qos.preempt),
        AccountSetting::PreemptMode(mode) => qos.preempt_mode = *mode,
        AccountSetting::GraceTime(seconds) => qos.grace_time = *seconds,
        AccountSetting::ResetUsage => {}
        _ => return None,
    }
    Some(())
}

fn set_limit(limits: &mut Limits, kind: LimitKind, bound: Option<u64>, on_qos: bool) -> Option<()> {
    kind.slurm_name(on_qos)?;
    match bound {
        Some(bound) => limits.insert(kind, bound),
        None => limits.remove(&kind),
    };
    Some(())
}

/// A user who has left their last account is no more. One who has others must have chosen among them.
fn settle_defaults(accounts: &mut Accounts) -> Result<(), String> {
    let Accounts { accounts, default_accounts, .. } = accounts;
    let members: BTreeSet<&String> =
        accounts.values().flat_map(|account| account.users.keys()).collect();
    default_accounts.retain(|user, _| members.contains(user));
    for (user, default) in default_accounts.iter() {
        if !accounts.get(default).is_some_and(|account| account.users.contains_key(user)) {
            return Err(format!(
                "{default} is the default account of {user}; first run `sacctmgr modify user {user} set DefaultAccount=NAME`"
            ));
        }
    }
    Ok(())
}

fn check_whole(accounts: &Accounts) -> Result<(), String> {
    for (name, account) in &accounts.accounts {
        if let Some(parent) =
            account.parent.as_ref().filter(|&parent| !accounts.accounts.contains_key(parent))
        {
            return Err(format!("account {name} is beneath {parent}; move or remove it first"));
        }
    }
    let places = accounts.walk();
    if places.len() > ASSOCIATIONS || accounts.qos.len() > QOS_COUNT {
        return Err(format!(
            "a cluster has at most {ASSOCIATIONS} associations and {QOS_COUNT} QOS; remove some"
        ));
    } else if places.iter().any(|&(depth, place)| depth > ACCOUNT_DEPTH && place.user.is_none()) {
        return Err(format!("accounts nest at most {ACCOUNT_DEPTH} deep; choose a higher parent"));
    }
    for (_, place) in places.iter().filter(|(_, place)| place.user.is_some()) {
        if let Some(default) = accounts.default_qos(place.account, place.user)
            && !accounts.allowed_qos(place.account, place.user).contains(default)
        {
            return Err(format!(
                "{} would not be allowed its default QOS {default}; set QOS+={default}, or another DefaultQOS",
                place.subject()
            ));
        }
    }
    // Whatever preempts nothing that is left cannot be in a cycle.
    let mut left: BTreeSet<&String> = accounts.qos.keys().collect();
    while !left.is_empty() {
        let before = left.clone();
        left.retain(|&name| {
            accounts.qos[name].preempt.iter().any(|victim| before.contains(victim))
        });
        if let Some(name) = left.first().filter(|_| left.len() == before.len()) {
            return Err(format!(
                "QOS {name} would lead to a loop of QOS that preempt each other; change Preempt"
            ));
        }
    }
    Ok(())
}
