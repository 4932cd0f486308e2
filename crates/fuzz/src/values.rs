//! Durations, sizes, arrays, dependencies, `select` and the rest: a value that a command prints can
//! be typed in again, and means the same.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use drover_model::limits::ARRAY_SIZE;
use drover_model::units::{duration, rate, size};
use drover_model::{GpuBind, GpuCount, IndexSet, JobRef, JobSpec, Licence, NetworkRequest};
use drover_pbs::parsers as pbs;
use drover_slurm::options::Value;
use drover_slurm::parsers::{self as slurm, DurationStyle};
use drover_slurm::values::date::{self, Toward};
use drover_slurm::values::dependency;

use crate::constraint::Constraint;
use crate::{assert_travels, budget, formats};

pub fn check(text: &str) -> bool {
    let accepted = [
        amounts(text),
        array(text),
        dependencies(text),
        select(text),
        constraint(text),
        date::parse(text, Toward::Past).is_ok() | pbs::start_time(text).is_ok(),
        reads_back::<GpuCount>(text),
        reads_back::<GpuBind>(text),
        reads_back::<JobRef>(text),
        // An adapter's name is shown with escapes.
        text.is_ascii() && !text.contains(char::is_control) && reads_back::<NetworkRequest>(text),
        survives(text, Licence::parse_list, |list| Licence::list(list).unwrap_or_default()),
    ];
    accepted.contains(&true)
}

#[track_caller]
fn survives<T: PartialEq + Debug, E>(
    text: &str,
    parse: impl Fn(&str) -> Result<T, E>,
    show: impl Fn(&T) -> String,
) -> bool {
    let Ok(value) = parse(text) else { return false };
    let shown = show(&value);
    assert_eq!(parse(&shown).ok(), Some(value), "{text:?} is shown as {shown:?}");
    true
}

fn reads_back<T: FromStr + Display + PartialEq + Debug>(text: &str) -> bool {
    survives(text, T::from_str, T::to_string)
}

fn amounts(text: &str) -> bool {
    let padded = format!(" {}\t", text.to_ascii_uppercase());
    for parse in [duration::seconds, duration::seconds_or_units, size::megabytes, pbs::megabytes] {
        assert_eq!(budget::linear(text.as_bytes(), || parse(text).ok()), parse(&padded).ok());
    }
    if let (Ok(exact), Ok(limit)) = (duration::seconds(text), duration::time_limit(text)) {
        assert!(limit.seconds().is_none_or(|rounded| (exact..exact + 60).contains(&rounded)));
    }
    let clock = |style| move |seconds: &u64| slurm::duration(*seconds, style).to_string();
    let accepted = [
        survives(text, duration::seconds, clock(DurationStyle::Short)),
        survives(text, duration::seconds, clock(DurationStyle::Full)),
        survives(text, pbs::seconds, |seconds| pbs::clock(*seconds)),
        survives(text, size::megabytes, |megabytes| format!("{megabytes}M")),
        survives(text, pbs::megabytes, |megabytes| format!("{megabytes}mb")),
        survives(text, rate::bits_per_second, |bits| rate::shown(*bits)),
    ];
    accepted.contains(&true)
}

fn array(text: &str) -> bool {
    let Ok(array) = drover_slurm::shared::array(Value(text.as_bytes())) else { return false };
    let indices = &array.indices;
    assert!(indices.last().is_some_and(|last| last < ARRAY_SIZE));
    assert!(indices.iter().take(1000).is_sorted_by(|lower, higher| lower < higher));
    assert!(indices.iter().take(1000).all(|index| indices.contains(index)));
    assert_travels(&array);
    reads_back::<IndexSet>(text);
    true
}

fn dependencies(text: &str) -> bool {
    let shown = |text: &str| {
        let dependency = dependency::parse(text).ok().filter(|it| !it.conditions.is_empty())?;
        let count = dependency.conditions.len();
        let job = formats::waiting_job(JobSpec { dependency, ..JobSpec::default() });
        Some((formats::shown("%E", job), count))
    };
    // A delay is shown in whole minutes, so it is the texts that must agree.
    let Some(first) = shown(text) else { return false };
    assert_eq!(shown(&first.0).as_ref(), Some(&first));
    true
}

fn select(text: &str) -> bool {
    let mut list = pbs::ResourceList::default();
    list.add(text).is_ok() && resolves(&list)
}

/// `qalter` starts from the list that was stored, and must come to the same job.
pub fn resolves(list: &pbs::ResourceList) -> bool {
    let Ok((resources, stored)) = list.resolve() else { return false };
    assert_travels(&resources);
    assert_eq!(pbs::ResourceList::of(&stored).resolve().ok(), Some((resources, stored)));
    true
}

fn constraint(text: &str) -> bool {
    let Ok(constraint) = budget::linear(text.as_bytes(), || Constraint::parse(text)) else {
        return false;
    };
    let named: Vec<String> = Constraint::feature_names(text).map(str::to_owned).collect();
    assert!(constraint.allows(&named), "a node with every feature of {text:?} must do");
    true
}
