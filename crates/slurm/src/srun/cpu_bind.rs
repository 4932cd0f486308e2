//! `--cpu-bind`.

use drover_model::{BindTarget, CpuBind, IndexSet, limits};

use crate::options::Value;
use crate::values::{self, Invalid};

const FORMS: &str = "write none, threads, cores, sockets, ldoms, map_cpu:0,2,... or \
                     mask_cpu:0x3,0xc,..., with verbose or quiet before it";

/// Changes only what `value` names, so that a variable can ask for `verbose` and an option for the
/// type.
pub fn apply(bind: &mut CpuBind, value: Value<'_>) -> Result<(), Invalid> {
    let text = value.lowercase()?;
    let is_entry = |word: &&str| word.split('*').next().and_then(mask).is_some();
    let mut words = text.split([',', ';']).map(str::trim).peekable();
    while let Some(word) = words.next() {
        let (kind, first) = word.split_once([':', '=']).unwrap_or((word, ""));
        let entries = std::iter::once(first).chain(std::iter::from_fn(|| words.next_if(is_entry)));
        bind.to = Some(match kind {
            "q" | "quiet" | "v" | "verbose" => {
                bind.verbose = kind.starts_with('v');
                continue;
            }
            "no" | "none" => BindTarget::Nothing,
            "thread" | "threads" | "rank" => BindTarget::Threads,
            "core" | "cores" => BindTarget::Cores,
            "socket" | "sockets" => BindTarget::Sockets,
            "ldom" | "ldoms" => BindTarget::NumaNodes,
            "map_cpu" | "mapcpu" => BindTarget::Map(list(entries, cpu)?),
            "mask_cpu" | "maskcpu" => BindTarget::Masks(list(entries, mask)?),
            _ => return Err(FORMS.into()),
        });
    }
    Ok(())
}

/// `ENTRY*N` stands for N of the entry.
fn list<'a, T: Clone>(
    entries: impl Iterator<Item = &'a str>,
    parse: fn(&str) -> Option<T>,
) -> Result<Vec<T>, Invalid> {
    let mut list = Vec::new();
    for entry in entries {
        let (entry, times) = entry.split_once('*').unwrap_or((entry, "1"));
        let times = values::count(times)? as usize;
        if list.len() + times > limits::TASKS_PER_NODE as usize {
            return Err(format!("a node runs at most {} tasks", limits::TASKS_PER_NODE).into());
        }
        list.extend(std::iter::repeat_n(parse(entry).ok_or(FORMS)?, times));
    }
    Ok(list)
}

fn cpu(text: &str) -> Option<u32> {
    let number = text.strip_prefix("0x").map_or(text.parse(), |hex| u32::from_str_radix(hex, 16));
    number.ok().filter(|&number| number < limits::CPUS_PER_NODE)
}

fn mask(text: &str) -> Option<IndexSet> {
    let digits = text.strip_prefix("0x").unwrap_or(text);
    if digits.is_empty() || digits.len() > limits::CPUS_PER_NODE as usize / 4 {
        return None;
    }
    let mut cpus = Vec::new();
    for (lowest, digit) in (0..).step_by(4).zip(digits.chars().rev()) {
        let bits = digit.to_digit(16)?;
        cpus.extend((0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| lowest + bit));
    }
    Some(cpus.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<CpuBind, Invalid> {
        let mut bind = CpuBind { to: None, verbose: false };
        apply(&mut bind, Value(text.as_bytes())).map(|()| bind)
    }

    #[test]
    fn lists_repeat_and_may_be_followed_by_a_keyword() {
        let map = BindTarget::Map(vec![0, 0, 16]);
        assert_eq!(read("map_cpu:0*2,0x10,v").unwrap(), CpuBind { to: Some(map), verbose: true });
        let masks = BindTarget::Masks(vec!["0-1".parse().unwrap(), "6-7".parse().unwrap()]);
        assert_eq!(read("quiet,mask_cpu:0x3,C0").unwrap().to, Some(masks));
        assert_eq!(read("q").unwrap().to, None);
        for bad in ["", "map_cpu:", "map_cpu:a", "mask_cpu:0xg", "map_cpu:1*9999", "map_ldom:0"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}
