//! `drover generate`: manual pages, completions and reference pages, all from the tables that
//! parse options and settings.

mod foreign;
mod manuals;
mod reference;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Arg, Command, Subcommand};
use clap_complete::Shell;

use crate::output::{self, shown};

#[derive(Subcommand)]
pub enum Product {
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Write the manual pages, into man1 and man5 of a directory
    Manuals {
        /// Where they go, such as ~/.local/share/man
        directory: PathBuf,
    },
    /// Print the names of Slurm's and PBS's commands, under which a link to drover runs them
    Names,
    /// Write the Markdown pages that list every option and setting
    Reference {
        /// Where they go
        directory: PathBuf,
    },
}

/// `cli` describes the native commands.
pub fn run(cli: &Command, product: Product) -> Result<()> {
    let native = cli.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let native = Command::new("drover")
        .about(cli.get_about().cloned().unwrap_or_default())
        .version(env!("CARGO_PKG_VERSION"))
        .disable_help_subcommand(true)
        .subcommands(native);
    match product {
        Product::Completions { shell } => output::print(completions(native, shell)),
        Product::Manuals { directory } => write(&directory, manuals::pages(native)?),
        Product::Names => {
            let commands = foreign::all(foreign::Options::Working);
            output::print(commands.map(|own| format!("{}\n", own.get_name())).collect::<String>())
        }
        Product::Reference { directory } => write(&directory, reference::pages(native)),
    }
}

/// Only `drover` is completed, `drover sbatch` included: a bare `sbatch` may be Slurm's.
fn completions(native: Command, shell: Shell) -> Vec<u8> {
    let operands = || Arg::new("operands").num_args(1..);
    let foreign = foreign::all(foreign::Options::Working).map(|command| command.arg(operands()));
    // zsh would take the colon of `[TYPE:]N` for the end of a field.
    let plain = |option: Arg| match option.get_value_names() {
        Some([name]) if name.contains([':', '\'']) => option.value_name("VALUE"),
        _ => option,
    };
    let mut all = native.subcommands(foreign).mut_subcommands(|command| command.mut_args(plain));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut all, "drover", &mut script);
    script
}

/// A file's path within the directory, and its text.
type Page = (String, String);

fn write(directory: &Path, pages: Vec<Page>) -> Result<()> {
    pages.into_iter().try_for_each(|(name, text)| {
        let path = directory.join(name);
        let made = std::fs::create_dir_all(path.parent().unwrap_or(directory));
        let written = made.and_then(|()| std::fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", shown(&path)))
    })
}

/// A command's subcommands, theirs, and so on, each before its own.
fn descendants(command: &Command) -> Vec<&Command> {
    let children = command.get_subcommands();
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}
