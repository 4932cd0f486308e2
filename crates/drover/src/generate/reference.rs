//! The pages of `docs/reference`, which a test keeps current.

use clap::{Arg, ArgAction, Command};

use super::foreign::{self, Options};
use super::{Page, descendants};

const NOTICE: &str =
    "<!-- Made by `drover generate reference docs/reference`. Edit the tables in the code. -->";

pub const ABOUT_SETTINGS: &str = "\
The [configuration](../configuration.md) is one TOML file: `/etc/drover/drover.toml`, or the one that `--config` names.

A size is written `\"500M\"`, `\"1.5G\"` or `\"4GiB\"`, in powers of 1024, and a bare number is megabytes. A wait is written
`\"30s\"` or `\"5m\"`, and a bare number is seconds. A time limit is written as for `sbatch --time`, such as `\"1h30m\"`,
`\"7-00:00:00\"` or `\"unlimited\"`, and a bare number is minutes. Nodes are written `\"n[1-3],n7\"`, or as an array of such
lists. A name has letters, digits, `_`, `-` and `.`.

`drover up` refuses the keys that are for hosts only. A node's file, if it has one, counts only for `controller`, `criu`,
the directories and the `agent_` keys, which a daemon reads when it starts.";

pub fn pages(mut native: Command) -> Vec<Page> {
    native.build();
    let built = |mut command: Command| {
        command.build();
        command
    };
    let slurm: Vec<Command> = foreign::slurm(Options::Known).map(built).collect();
    let pbs: Vec<Command> = foreign::pbs(Options::Known).map(built).collect();
    let pages = [
        ("drover.md", "Options of Drover's own commands", commands(descendants(&native))),
        ("slurm.md", "Options of Slurm's commands", commands(slurm.iter().collect())),
        ("pbs.md", "Options of PBS's commands", commands(pbs.iter().collect())),
        ("settings.md", "Settings", settings()),
    ];
    pages
        .map(|(name, title, body)| (name.into(), format!("# {title}\n\n{NOTICE}\n\n{body}")))
        .into()
}

fn commands(commands: Vec<&Command>) -> String {
    let mut text = "| Command | Does |\n|---|---|\n".to_owned();
    for command in &commands {
        let (name, about) = (name(command), command.get_about().cloned().unwrap_or_default());
        let (anchor, about) = (name.replace(' ', "-"), cell(&literal(&about.to_string())));
        text += &format!("| [`{name}`](#{anchor}) | {about} |\n");
    }
    commands.into_iter().map(section).fold(text, |text, section| text + &section)
}

fn name(command: &Command) -> &str {
    command.get_bin_name().unwrap_or(command.get_name())
}

fn section(command: &Command) -> String {
    let usage = command.clone().render_usage().to_string();
    let usage = usage.trim_start_matches("Usage: ");
    let mut text = format!("\n## {}\n\n    {usage}\n\n", name(command));
    let about = command.get_long_about().or(command.get_about()).cloned().unwrap_or_default();
    for line in about.to_string().lines() {
        text += &if line.starts_with(' ') { format!("  {line}") } else { literal(line) };
        text.push('\n');
    }
    let is_listed = |option: &&Arg| !option.is_hide_set() && option.get_id() != "help";
    let mut heading = "";
    for option in command.get_arguments().filter(is_listed) {
        let own = option.get_help_heading().unwrap_or("Options");
        if std::mem::replace(&mut heading, own) != own {
            text += &format!("\n| {own} | |\n|---|---|\n");
        }
        text += &format!("| `{}` | {} |\n", cell(&form(option)), cell(&literal(&meaning(option))));
    }
    text
}

fn form(option: &Arg) -> String {
    match (option.get_short(), option.get_long()) {
        (Some(short), Some(_)) => format!("-{short}, {option}"),
        _ => option.to_string(),
    }
}

fn meaning(option: &Arg) -> String {
    let help = option.get_long_help().or(option.get_help());
    let mut text = help.cloned().unwrap_or_default().to_string();
    if matches!(option.get_action(), ArgAction::Set | ArgAction::Append) {
        let choices = option.get_possible_values();
        let choices: Vec<&str> = choices.iter().map(|choice| choice.get_name()).collect();
        if !choices.is_empty() {
            text += &format!(" [one of: {}]", choices.join(", "));
        }
        for default in option.get_default_values() {
            text += &format!(" [default: {}]", default.display());
        }
    }
    text
}

fn settings() -> String {
    let mut text = format!("{ABOUT_SETTINGS}\n");
    for table in drover_config::tables() {
        let title = match table.header.as_str() {
            "" => "The cluster".to_owned(),
            header => format!("`{header}`"),
        };
        text += &format!("\n## {title}\n\n{}\n\n", table.about);
        text += "| Key | Meaning | Default |\n|---|---|---|\n";
        for key in table.keys {
            let (meaning, default) = (cell(key.meaning()), cell(key.default().unwrap_or_default()));
            text += &format!("| `{}` | {meaning} | {default} |\n", key.name);
        }
    }
    text
}

/// Help is plain text but for its backticks, so nothing outside them may be taken for markup.
fn literal(help: &str) -> String {
    let (mut text, mut is_code) = (String::new(), false);
    for character in help.chars() {
        is_code ^= character == '`';
        if !is_code && "\\<*$~".contains(character) {
            text.push('\\');
        }
        text.push(character);
    }
    text
}

fn cell(markdown: &str) -> String {
    markdown.replace('|', "\\|").replace('\n', " ")
}
