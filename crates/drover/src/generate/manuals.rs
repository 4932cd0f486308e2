//! Manual pages. Every name begins with `drover`, so none hides a page of Slurm's or PBS's.

use clap::Command;
use clap_mangen::Man;
use roff::{Inline, Roff, bold, roman};

use super::{Page, descendants, foreign};

const SOURCE: &str = concat!("Drover ", env!("CARGO_PKG_VERSION"));
/// Keeps the place of a date, which would make two builds differ.
const NO_DATE: &str = " ";

pub fn pages(native: Command) -> std::io::Result<Vec<Page>> {
    let mut root = native.subcommands(foreign::all(foreign::Options::Known));
    root.build();
    let mut pages = vec![("man5/drover.toml.5".to_owned(), settings())];
    for command in [vec![&root], descendants(&root)].concat() {
        let (page, mut text) = (Man::new(command.clone()).source(SOURCE).date(NO_DATE), Vec::new());
        page.render(&mut text)?;
        let text = String::from_utf8_lossy(&text).into_owned();
        pages.push((format!("man1/{}", page.get_filename()), text));
    }
    Ok(pages)
}

fn settings() -> String {
    let mut page = Roff::new();
    page.control("TH", ["drover.toml", "5", NO_DATE, SOURCE]);
    page.control("SH", ["NAME"]).text([roman("drover.toml - a cluster's configuration")]);
    page.control("SH", ["DESCRIPTION"]);
    for paragraph in super::reference::ABOUT_SETTINGS.split("\n\n") {
        page.control("PP", []).text(inlines(paragraph));
    }
    for table in drover_config::tables() {
        let title = if table.header.is_empty() { "THE CLUSTER" } else { table.header.as_str() };
        page.control("SH", [title]).text(inlines(table.about));
        for key in table.keys {
            let default = key.default().map(|text| format!(" Default: {text}."));
            let text = format!("{}{}", key.meaning(), default.unwrap_or_default());
            page.control("TP", []).text([bold(key.name)]).text(inlines(&text));
        }
    }
    page.render()
}

/// Markdown's code is set in bold, and its links leave their words.
fn inlines(markdown: &str) -> Vec<Inline> {
    let mut text = markdown.replace('\n', " ");
    while let Some((before, after)) = text.split_once("](")
        && let Some((before, words)) = before.rsplit_once('[')
        && let Some((_, after)) = after.split_once(')')
    {
        text = format!("{before}{words}{after}");
    }
    let is_code = [false, true].into_iter().cycle();
    let pieces = text.split('`').zip(is_code);
    pieces.map(|(piece, is_code)| if is_code { bold(piece) } else { roman(piece) }).collect()
}
