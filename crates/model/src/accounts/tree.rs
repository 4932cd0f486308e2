//! The tree of accounts, with the users of each.
//!
//! The account `root` and the QOS `normal` always exist, every other account has a parent that
//! exists, and each user who belongs to an account has one of theirs as the default.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use minicbor::{CborLen, Decode, Encode};

use crate::{Bytes, Job, Limits, NORMAL_QOS, Qos};

pub const ROOT_ACCOUNT: &str = "root";

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Accounts {
    #[n(0)]
    pub accounts: BTreeMap<String, Account>,
    #[n(1)]
    pub qos: BTreeMap<String, Qos>,
    /// By user.
    #[n(2)]
    pub default_accounts: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Account {
    #[n(0)]
    pub parent: Option<String>,
    #[n(1)]
    pub description: Bytes,
    #[n(2)]
    pub organization: Bytes,
    #[n(3)]
    pub terms: Terms,
    #[n(4)]
    pub users: BTreeMap<String, Terms>,
}

/// What is set on one association: an account, or a user in an account.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Terms {
    /// None stands with the parent, as `Fairshare=parent` does.
    #[n(0)]
    pub shares: Option<u32>,
    /// Group limits bound everything beneath. The others are inherited, and the nearest counts.
    #[n(1)]
    pub limits: Limits,
    /// These two are inherited when they are not set.
    #[n(2)]
    pub qos: Option<BTreeSet<String>>,
    #[n(3)]
    pub default_qos: Option<String>,
}

/// Something that has limits and usage of its own.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, CborLen)]
pub enum Subject {
    #[n(0)]
    Account(#[n(0)] String),
    #[n(1)]
    User {
        #[n(0)]
        account: String,
        #[n(1)]
        user: String,
    },
    #[n(2)]
    Qos(#[n(0)] String),
}

/// A place in the tree, with what is set there.
#[derive(Debug, Clone, Copy)]
pub struct Association<'a> {
    pub account: &'a str,
    pub user: Option<&'a str>,
    pub terms: &'a Terms,
}

impl Default for Terms {
    fn default() -> Self {
        Self { shares: Some(1), limits: Limits::new(), qos: None, default_qos: None }
    }
}

impl Default for Accounts {
    fn default() -> Self {
        let root = || ROOT_ACCOUNT.to_owned();
        let account = Account {
            description: "default root account".into(),
            organization: ROOT_ACCOUNT.into(),
            users: [(root(), Terms::default())].into(),
            ..Account::default()
        };
        let normal = Qos { description: "Normal QOS default".into(), ..Qos::named(NORMAL_QOS) };
        Self {
            accounts: [(root(), account)].into(),
            qos: [(NORMAL_QOS.to_owned(), normal)].into(),
            default_accounts: [(root(), root())].into(),
        }
    }
}

impl Accounts {
    /// Until then, a job's account is a label.
    pub fn has_accounts(&self) -> bool {
        self.accounts.len() > 1
    }

    /// Until then, a job's QOS is a label.
    pub fn has_qos(&self) -> bool {
        self.qos.len() > 1
    }

    /// `normal`, for a job that names none or only carries a label.
    pub fn qos_of(&self, job: &Job) -> Option<&Qos> {
        let named = job.spec.qos.as_ref().and_then(|name| self.qos.get(str::from_utf8(name).ok()?));
        named.or_else(|| self.qos.get(NORMAL_QOS))
    }

    /// `root`, for a job that names none or only carries a label.
    pub fn account_of<'a>(&self, job: &'a Job) -> &'a str {
        let name = job.spec.account.as_ref().and_then(|name| str::from_utf8(name).ok());
        name.filter(|&name| self.accounts.contains_key(name)).unwrap_or(ROOT_ACCOUNT)
    }

    /// The user's association with the account, if there is one, and then each account up to `root`.
    pub fn lineage<'a>(
        &'a self,
        account: &str,
        user: Option<&str>,
    ) -> impl Iterator<Item = Association<'a>> + use<'a> {
        let first = self.accounts.get_key_value(account);
        let own = first.zip(user).and_then(|((account, record), user)| {
            let (user, terms) = record.users.get_key_value(user)?;
            Some(Association { account, user: Some(user), terms })
        });
        let accounts = std::iter::successors(first, |(_, record)| {
            self.accounts.get_key_value(record.parent.as_ref()?)
        });
        own.into_iter().chain(accounts.map(|(account, record)| Association {
            account,
            user: None,
            terms: &record.terms,
        }))
    }

    pub fn lineage_of<'a>(&'a self, job: &Job) -> impl Iterator<Item = Association<'a>> + use<'a> {
        self.lineage(self.account_of(job), Some(&job.owner.name))
    }

    /// The QOS that an association's jobs may name.
    pub fn allowed_qos(&self, account: &str, user: Option<&str>) -> BTreeSet<String> {
        let granted = self.lineage(account, user).find_map(|place| place.terms.qos.clone());
        granted.unwrap_or_else(|| [NORMAL_QOS.to_owned()].into())
    }

    pub fn default_qos(&self, account: &str, user: Option<&str>) -> Option<&str> {
        self.lineage(account, user).find_map(|place| place.terms.default_qos.as_deref())
    }

    /// The accounts directly beneath each account that has any, in name order.
    pub fn children(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut children: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (name, account) in &self.accounts {
            if let Some(parent) = &account.parent {
                children.entry(parent).or_default().push(name);
            }
        }
        children
    }

    /// Every association with its depth: an account, then its users, then the accounts beneath it.
    pub fn walk(&self) -> Vec<(usize, Association<'_>)> {
        let children = self.children();
        let (mut found, mut ahead) = (Vec::new(), vec![(0, ROOT_ACCOUNT)]);
        while let Some((depth, account)) = ahead.pop() {
            let Some(record) = self.accounts.get(account) else { continue };
            found.push((depth, Association { account, user: None, terms: &record.terms }));
            for (user, terms) in &record.users {
                found.push((depth + 1, Association { account, user: Some(user), terms }));
            }
            let beneath = children.get(account).into_iter().flatten().rev();
            ahead.extend(beneath.map(|&child| (depth + 1, child)));
        }
        found
    }

    pub fn contains(&self, subject: &Subject) -> bool {
        match subject {
            Subject::Account(name) => self.accounts.contains_key(name),
            Subject::User { account, user } => {
                self.accounts.get(account).is_some_and(|record| record.users.contains_key(user))
            }
            Subject::Qos(name) => self.qos.contains_key(name),
        }
    }
}

impl Association<'_> {
    pub fn subject(&self) -> Subject {
        let account = self.account.to_owned();
        match self.user {
            Some(user) => Subject::User { account, user: user.to_owned() },
            None => Subject::Account(account),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn text(name: &str) -> crate::Escaped<'_> {
            crate::Escaped(name.as_bytes())
        }
        match self {
            Self::Account(name) => write!(f, "account {}", text(name)),
            Self::User { account, user } => {
                write!(f, "user {} in account {}", text(user), text(account))
            }
            Self::Qos(name) => write!(f, "QOS {}", text(name)),
        }
    }
}
