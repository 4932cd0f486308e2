//! What follows `set`.

use drover_model::units::duration;
use drover_model::{AccountSetting as Setting, ListChange};

use super::limits::{self, Form};
use super::words::{Entity, Term, items, keyword};
use crate::values::{self, Invalid};

#[derive(Clone, Copy)]
enum Key {
    Limit(Form),
    For(&'static [Entity], fn(&Term) -> Result<Setting, Invalid>),
    DefaultAccount,
}

const ASSOCIATIONS: &[Entity] = &[Entity::Account, Entity::User, Entity::Cluster];
const EVERY: &[Entity] = &[Entity::Account, Entity::User, Entity::Cluster, Entity::Qos];
const ACCOUNT: &[Entity] = &[Entity::Account];
const QOS: &[Entity] = &[Entity::Qos];

#[rustfmt::skip]
const KEYS: &[(&str, Key)] = &[
    ("DefaultAccount", Key::DefaultAccount),
    ("Parent", Key::For(ACCOUNT, |term| Ok(Setting::Parent(term.value.to_ascii_lowercase())))),
    ("Description", Key::For(&[Entity::Account, Entity::Qos], |term| Ok(Setting::Description(term.value.as_str().into())))),
    ("Organization", Key::For(ACCOUNT, |term| Ok(Setting::Organization(term.value.as_str().into())))),
    ("Fairshare|Shares", Key::For(ASSOCIATIONS, |term| Ok(Setting::Shares(match term.value.eq_ignore_ascii_case("parent") {
        true => None,
        false => Some(unless_reset(term, 1, values::number)?),
    })))),
    ("QOS|QOSLevel", Key::For(ASSOCIATIONS, |term| Ok(Setting::AllowedQos(list_change(term)?)))),
    ("DefaultQOS|DefQOS", Key::For(ASSOCIATIONS, |term| {
        Ok(Setting::DefaultQos(unless_reset(term, None, |name| Ok(Some(name.to_ascii_lowercase())))?))
    })),
    ("RawUsage", Key::For(EVERY, |term| match term.value.as_str() {
        "0" => Ok(Setting::ResetUsage),
        _ => Err("usage can only be reset, with RawUsage=0".into()),
    })),
    ("Priority", Key::For(QOS, |term| Ok(Setting::Priority(unless_reset(term, 0, values::number)?)))),
    ("Flags", Key::For(QOS, |term| {
        let is_named = unless_reset(term, false, |flags| match items(flags).find(|flag| !flag.eq_ignore_ascii_case("DenyOnLimit")) {
            Some(flag) => Err(format!("{flag} is not offered; the one flag is DenyOnLimit").into()),
            None => Ok(true),
        })?;
        Ok(Setting::DenyOnLimit(is_named && term.sign != Some('-')))
    })),
    ("UsageFactor", Key::For(QOS, |term| Ok(Setting::UsageFactor(unless_reset(term, 1000, |text| {
        let factor = text.parse::<f64>().ok().filter(|factor| (0.0..=1e6).contains(factor));
        Ok((factor.ok_or("write a number from 0 to 1000000, such as 0.5")? * 1000.0).round() as u32)
    })?)))),
    ("Preempt", Key::For(QOS, |term| Ok(Setting::Preempt(list_change(term)?)))),
    ("PreemptMode", Key::For(QOS, |term| Ok(Setting::PreemptMode(match term.value.to_ascii_lowercase().as_str() {
        "cluster" | "-1" | "" => None,
        // Slurm suspends only together with gang scheduling, so that is how people ask for it.
        "suspend,gang" | "gang,suspend" => Some(drover_model::PreemptMode::Suspend),
        mode => Some(mode.parse()?),
    })))),
    ("GraceTime", Key::For(QOS, |term| Ok(Setting::GraceTime(unless_reset(term, 0, |text| {
        let seconds = if text.contains(':') { duration::seconds(text)? } else { duration::seconds_or_units(text)? };
        Ok(u32::try_from(seconds)?)
    })?)))),
];

#[derive(Default)]
pub struct Settings {
    pub each: Vec<Setting>,
    pub default_account: Option<String>,
}

pub fn parse(terms: &[Term], entity: Entity) -> Result<Settings, Invalid> {
    let of_limits = limits::KEYS.iter().map(|&(names, form)| (names, Key::Limit(form)));
    let keys: Vec<(&str, Key)> = KEYS.iter().copied().chain(of_limits).collect();
    let mut settings = Settings::default();
    for term in terms {
        let given = format!(
            "{}{}={}",
            term.key,
            term.sign.map(String::from).unwrap_or_default(),
            term.value
        );
        let unknown = || -> Invalid {
            match term.key.to_ascii_lowercase().starts_with("admin") {
                true => {
                    format!("{given} is not offered; list administrators in the configuration file")
                        .into()
                }
                false => format!(
                    "Unknown option: {given}; `sacctmgr --help` lists what can be set on what"
                )
                .into(),
            }
        };
        let invalid = |why: Invalid| format!("{given}: {why}");
        let before = settings.each.len();
        match keyword(&term.key, &keys) {
            Some(Key::DefaultAccount) if entity == Entity::User => {
                settings.default_account = Some(term.value.to_ascii_lowercase());
            }
            Some(Key::For(entities, read)) if entities.contains(&entity) => {
                settings.each.push(read(term).map_err(invalid)?);
            }
            Some(Key::Limit(form)) => {
                for (kind, bound) in form.parse(&term.value).map_err(invalid)? {
                    kind.slurm_name(entity == Entity::Qos).ok_or_else(unknown)?;
                    settings.each.push(Setting::Limit(kind, bound));
                }
            }
            _ => return Err(unknown()),
        }
        let is_list = matches!(
            settings.each.get(before),
            Some(Setting::AllowedQos(_) | Setting::Preempt(_) | Setting::DenyOnLimit(_))
        );
        if term.sign.is_some() && !is_list {
            return Err(invalid(
                "only a list can be added to or taken from; write the new value after =".into(),
            )
            .into());
        }
    }
    Ok(settings)
}

fn unless_reset<T>(
    term: &Term,
    usual: T,
    read: impl Fn(&str) -> Result<T, Invalid>,
) -> Result<T, Invalid> {
    if matches!(term.value.as_str(), "-1" | "") { Ok(usual) } else { read(&term.value) }
}

/// `=a,b`, `+=a`, `-=b`, or `=+a,-b`.
fn list_change(term: &Term) -> Result<ListChange, Invalid> {
    let (mut change, mut signs) = (ListChange::default(), Vec::new());
    for item in items(&term.value).filter(|&item| item != "-1") {
        let sign = item.chars().next().filter(|sign| matches!(sign, '+' | '-')).or(term.sign);
        let list = if sign == Some('-') { &mut change.removed } else { &mut change.added };
        list.push(item.trim_start_matches(['+', '-']).to_ascii_lowercase());
        signs.push(sign);
    }
    change.replaces = term.sign.is_none() && signs.iter().all(Option::is_none);
    if !change.replaces && signs.contains(&None) {
        return Err("give every name a + or -, or none".into());
    }
    Ok(change)
}
