//! The file of `--multi-prog`: on each line some ranks, or `*` for the rest, and their command.

use std::fs::File;

use drover_model::{Bytes, IndexSet, RankCommand, limits};

use crate::failure::Failure;
use crate::request;
use crate::text_file::{self, Syntax};
use crate::values::Invalid;

/// `arguments` are added to every command. With no `tasks` given, the highest rank sets it.
pub fn read(
    path: &Bytes,
    arguments: &[Bytes],
    tasks: &mut Option<u32>,
) -> Result<Vec<RankCommand>, Failure> {
    let mut load = || {
        let file = File::open(path.as_path())?;
        let text = text_file::clean(request::read_limited(file, limits::ENVIRONMENT_BYTES)?);
        parse(&text, arguments, tasks)
    };
    load().map_err(|why| Failure::new(format!("--multi-prog file {path}: {why}")))
}

fn parse(
    text: &[u8],
    arguments: &[Bytes],
    tasks: &mut Option<u32>,
) -> Result<Vec<RankCommand>, Invalid> {
    let mut commands = Vec::new();
    let mut named = Vec::new();
    let mut continued = Vec::new();
    let mut size = 0;
    for (number, line) in text_file::lines(text) {
        continued.extend_from_slice(line);
        if continued.pop_if(|last| *last == b'\\').is_some() {
            continue;
        }
        let line = std::mem::take(&mut continued);
        let command = entry(line.trim_ascii(), arguments, &mut named);
        let Some(command) = command.map_err(|why| format!("line {number}: {why}"))? else {
            continue;
        };
        size += command.words.iter().map(|word| word.len() + 1).sum::<usize>();
        if size > limits::ENVIRONMENT_BYTES {
            return Err(format!("its commands are over {} bytes", limits::ENVIRONMENT_BYTES).into());
        }
        commands.push(command);
    }
    let count = *tasks.get_or_insert(named.len().max(1) as u32);
    let has_rest = commands.iter().any(|command| command.ranks.is_none());
    match (0..count).find(|&rank| !has_rest && named.get(rank as usize) != Some(&true)) {
        Some(rank) => Err(format!("no line names task {rank}; add one, or a line for *").into()),
        None => Ok(commands),
    }
}

/// `named` marks, by rank, those that have a command.
fn entry(
    line: &[u8],
    arguments: &[Bytes],
    named: &mut Vec<bool>,
) -> Result<Option<RankCommand>, Invalid> {
    if line.is_empty() || line.starts_with(b"#") {
        return Ok(None);
    }
    let words = text_file::words(line, Syntax::MultiProg)?;
    let Some((ranks, command @ [_, ..])) = words.split_first() else {
        return Err("write the ranks and then a command".into());
    };
    let ranks: Option<IndexSet> = match str::from_utf8(ranks)? {
        "*" => None,
        list => Some(list.parse()?),
    };
    for rank in ranks.iter().flat_map(IndexSet::iter).map(|rank| rank as usize) {
        named.resize(named.len().max(rank + 1), false);
        if std::mem::replace(&mut named[rank], true) {
            return Err(format!("task {rank} already has a command").into());
        }
    }
    Ok(Some(RankCommand { ranks, words: [command, arguments].concat() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_gives_commands_and_a_task_count() {
        let mut tasks = None;
        let text = b"# note\n0,2 echo 'a b' \\\n c#d {\"e\":1}\n\n1 true\n";
        let commands = parse(text, &["x".into()], &mut tasks).unwrap();
        assert_eq!(commands[0].words, ["echo", "a b", "c#d", "{\"e\":1}", "x"].map(Bytes::from));
        assert_eq!((commands.len(), tasks), (2, Some(3)));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, expected) in [
            ("0 a\n2 b", "no line names task 1"),
            ("0-1 a\n1 b", "line 2: task 1 already"),
            ("\nzero a", "line 2"),
            ("0", "line 1"),
            ("", "no line names task 0"),
        ] {
            let message = parse(text.as_bytes(), &[], &mut None).unwrap_err().to_string();
            assert!(message.contains(expected), "{text}: {message}");
        }
    }
}
