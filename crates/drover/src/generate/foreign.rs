//! Slurm's and PBS's commands, described as clap describes the native ones. They parse nothing.

use std::collections::BTreeSet;

use clap::{Arg, ArgAction, Command};
use drover_slurm::options::{Arity, Effect, Entry, Manual};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Options {
    Working,
    /// Also those that are refused or have no effect, each with the reason.
    Known,
}

pub fn all(options: Options) -> impl Iterator<Item = Command> {
    slurm(options).chain(pbs(options))
}

pub fn slurm(options: Options) -> impl Iterator<Item = Command> {
    drover_slurm::COMMANDS.iter().map(move |own| command(own.name, own.options.manual(), options))
}

pub fn pbs(options: Options) -> impl Iterator<Item = Command> {
    drover_pbs::COMMANDS.iter().map(move |own| command(own.name, own.options.manual(), options))
}

fn command(name: &'static str, manual: Manual, options: Options) -> Command {
    let Manual { synopsis, about, mut entries } = manual;
    let (mut shorts, mut longs) = (BTreeSet::new(), BTreeSet::new());
    for entry in &mut entries {
        entry.shorts.retain(|&short| shorts.insert(short));
        entry.longs.retain(|&long| longs.insert(long));
    }
    entries.retain(|entry| options == Options::Known || entry.effect == Effect::Works);
    entries.sort_by_key(|entry| entry.effect as u8);
    let ends = [". ", ".\n", ": "].into_iter().filter_map(|end| about.find(end));
    Command::new(name)
        .about(about[..ends.min().unwrap_or(about.len())].trim_end_matches('.').to_owned())
        .long_about(about)
        .override_usage(format!("drover {name} {synopsis}"))
        .disable_help_flag(true)
        .args(entries.iter().filter_map(option))
}

fn option(entry: &Entry) -> Option<Arg> {
    let (short, long) = (entry.shorts.first().copied(), entry.longs.first().copied());
    let id = long.or_else(|| entry.names.split(' ').next().filter(|_| short.is_some()))?;
    let other_shorts = entry.shorts.iter().skip(1).map(|short| format!("-{short}"));
    let other_longs = entry.longs.iter().skip(1).map(|long| format!("--{long}"));
    let others: Vec<String> = other_shorts.chain(other_longs).collect();
    let mut help = entry.help.to_owned();
    if !others.is_empty() {
        help += &format!(" [also {}]", others.join(", "));
    }
    if !entry.variables.is_empty() {
        help += &format!(" [env: {}]", entry.variables.join(", "));
    }
    let option = Arg::new(id).short(short).help(entry.help).long_help(help);
    let option = long.into_iter().fold(option, Arg::long).help_heading(match entry.effect {
        Effect::Works => entry.section,
        Effect::Advice => "Accepted with a warning, and no effect",
        Effect::Refused => "Not supported",
    });
    Some(match entry.arity {
        Arity::Flag => option.action(ArgAction::SetTrue),
        Arity::Required => option.value_name(entry.placeholder),
        Arity::Optional => {
            option.value_name(entry.placeholder).num_args(0..=1).require_equals(true)
        }
    })
}
