//! The words of a command: a verb, an entity, conditions and settings.

use drover_model::Bytes;

use crate::values::Invalid;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Show,
    Add,
    Modify,
    Delete,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entity {
    Account,
    Association,
    Cluster,
    Qos,
    Tres,
    User,
    Wckey,
}

/// `Key=value`, `Key+=value` or `Key-=value`.
pub struct Term {
    pub key: String,
    pub sign: Option<char>,
    pub value: String,
}

/// Which records a command is about. An empty list means any.
#[derive(Default)]
pub struct Conditions {
    pub accounts: Vec<String>,
    pub users: Vec<String>,
    pub qos: Vec<String>,
    pub clusters: Vec<String>,
    pub parents: Vec<String>,
    pub partitions: Vec<String>,
    pub default_accounts: Vec<String>,
    pub format: Vec<String>,
    pub as_tree: bool,
    pub with_associations: bool,
    pub with_subaccounts: bool,
    pub only_defaults: bool,
    pub without_inherited_limits: bool,
}

pub struct Command {
    pub verb: Verb,
    pub entity: Entity,
    pub conditions: Conditions,
    pub settings: Vec<Term>,
}

const VERBS: &[(&str, Verb)] = &[
    ("show|list", Verb::Show),
    ("add|create", Verb::Add),
    ("modify|update", Verb::Modify),
    ("delete|remove", Verb::Delete),
];

const ENTITIES: &[(&str, Entity)] = &[
    ("accounts|acct", Entity::Account),
    ("associations|assocs", Entity::Association),
    ("clusters", Entity::Cluster),
    ("qos", Entity::Qos),
    ("tres", Entity::Tres),
    ("users", Entity::User),
    ("wckeys", Entity::Wckey),
];

type List = fn(&mut Conditions) -> &mut Vec<String>;

const LISTS: &[(&str, List)] = &[
    ("Account|Accounts|Acct", |c| &mut c.accounts),
    ("Users", |c| &mut c.users),
    ("Clusters", |c| &mut c.clusters),
    ("Partitions", |c| &mut c.partitions),
    ("Parents", |c| &mut c.parents),
    ("QOS|QOSLevel", |c| &mut c.qos),
    ("DefaultAccount", |c| &mut c.default_accounts),
    ("Format", |c| &mut c.format),
];

/// The entry that the word names in any letter case, or else the only one that it shortens.
pub fn keyword<T: Copy>(word: &str, table: &[(&str, T)]) -> Option<T> {
    let matching = |fits: &dyn Fn(&str) -> bool| -> Vec<T> {
        table.iter().filter(|(names, _)| names.split('|').any(fits)).map(|entry| entry.1).collect()
    };
    let starts =
        |name: &str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    match (&matching(&|name| name.eq_ignore_ascii_case(word))[..], &matching(&starts)[..]) {
        ([found, ..], _) | ([], [found]) => Some(*found),
        _ => None,
    }
}

pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(|item| item.trim().trim_matches(['"', '\'']))
        .filter(|item| !item.is_empty())
}

impl Command {
    pub fn parse(words: &[Bytes]) -> Result<Self, Invalid> {
        let words = words.iter().map(|word| str::from_utf8(word).map(str::trim));
        let words: Vec<&str> =
            words.collect::<Result<_, _>>().map_err(|_| "a word is not UTF-8 text")?;
        let [verb, entity, rest @ ..] = &words[..] else {
            return Err(
                "say what to do, and to what, as in `sacctmgr show associations`; see --help"
                    .into(),
            );
        };
        let verb = keyword(verb, VERBS)
            .ok_or_else(|| format!("{verb} is not offered; use show, add, modify or delete"))?;
        let entity = keyword(entity, ENTITIES).ok_or_else(|| {
            format!("{entity} is not offered; use account, user, association, qos, cluster or tres")
        })?;
        let mut command =
            Self { verb, entity, conditions: Conditions::default(), settings: Vec::new() };
        let mut is_setting = false;
        for word in rest {
            match word.split_once('=') {
                Some((key, value)) => {
                    let sign = key.chars().last().filter(|sign| matches!(sign, '+' | '-'));
                    let key = key.trim_end_matches(['+', '-']).trim().to_owned();
                    let value = value.trim().trim_matches(['"', '\'']).to_owned();
                    command.take(Term { key, sign, value }, is_setting)?;
                }
                None if word.eq_ignore_ascii_case("where") => is_setting = false,
                None if word.eq_ignore_ascii_case("set") && verb != Verb::Show => is_setting = true,
                None if is_setting => {
                    return Err(format!("{word} needs a value: write {word}=VALUE").into());
                }
                None if verb == Verb::Show && command.conditions.take_flag(word) => {}
                None => command.name(word)?,
            }
        }
        let Conditions { accounts, qos, parents, default_accounts, .. } = &mut command.conditions;
        [accounts, qos, parents, default_accounts]
            .into_iter()
            .flatten()
            .for_each(|name| name.make_ascii_lowercase());
        Ok(command)
    }

    fn take(&mut self, term: Term, is_setting: bool) -> Result<(), Invalid> {
        let is_place = ["Account|Accounts|Acct", "Clusters", "Partitions"]
            .iter()
            .any(|names| keyword(&term.key, &[(*names, ())]).is_some());
        if !is_setting && keyword(&term.key, &[("Names", ())]).is_some() {
            self.name(&term.value)?;
        } else if is_setting || (self.verb == Verb::Add && !is_place) {
            self.settings.push(term);
        } else {
            let Some(list) = keyword(&term.key, LISTS) else {
                let advice = if self.verb == Verb::Modify {
                    "put `set` before what is to change"
                } else {
                    "select by Name, Account, User, Parent, QOS or DefaultAccount"
                };
                return Err(
                    format!("Unknown condition: {}={}; {advice}", term.key, term.value).into()
                );
            };
            let list = list(&mut self.conditions);
            list.extend(items(&term.value).map(str::to_owned));
            // `user=` picks the accounts' own associations, and an unset variable must not pick everyone.
            list.extend(list.is_empty().then(String::new));
        }
        Ok(())
    }

    fn name(&mut self, names: &str) -> Result<(), Invalid> {
        let list = match self.entity {
            Entity::Account => &mut self.conditions.accounts,
            Entity::User => &mut self.conditions.users,
            Entity::Qos => &mut self.conditions.qos,
            Entity::Cluster => &mut self.conditions.clusters,
            _ => {
                return Err(
                    format!("Unknown condition: {names}; write account=NAME or user=NAME").into()
                );
            }
        };
        list.extend(items(names).map(str::to_owned));
        if list.is_empty() { Err("a name is empty".into()) } else { Ok(()) }
    }
}

impl Conditions {
    fn take_flag(&mut self, word: &str) -> bool {
        match word.to_ascii_lowercase().as_str() {
            "tree" => self.as_tree = true,
            "withassoc" | "withassocs" | "withassociations" => self.with_associations = true,
            "withsubaccounts" => self.with_subaccounts = true,
            "onlydefaults" => self.only_defaults = true,
            "woplimits" | "withrawqoslevel" => self.without_inherited_limits = true,
            // What is deleted is gone, so there is nothing more to list.
            "withdeleted" => {}
            _ => return false,
        }
        true
    }

    pub fn is_empty(&self) -> bool {
        [
            &self.accounts,
            &self.users,
            &self.qos,
            &self.clusters,
            &self.parents,
            &self.default_accounts,
        ]
        .iter()
        .all(|list| list.is_empty())
    }
}

pub fn allows(list: &[String], name: &str) -> bool {
    list.is_empty() || list.iter().any(|allowed| allowed == name)
}
