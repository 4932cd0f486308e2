//! A list costs no more than its names, is refused at once if it has too many, and survives being
//! compressed.

use drover_model::limits::{HOST_NAME_BYTES, HOSTLIST_NAMES};
use drover_model::{NodeName, hostlist};

use crate::budget;

/// Longer lists show nothing new, and would take most of the time.
const MOST_COMPRESSED: usize = 2000;

pub fn check(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let cost = |name: &NodeName| 128 + 2 * name.len();
    let expanded = budget::sized_by(
        || hostlist::expand(text),
        |names| 256 * text.len() + names.iter().flatten().map(cost).sum::<usize>(),
    );
    let Ok(mut names) = expanded else { return false };
    assert!(names.len() <= HOSTLIST_NAMES);
    names.truncate(MOST_COMPRESSED);
    assert!(names.iter().all(|name| (1..=HOST_NAME_BYTES).contains(&name.len())));
    assert_survives(&names);

    // Names are the keys of maps, so only equal ones may rank alike.
    names.sort();
    assert!(names.windows(2).all(|pair| pair[0].cmp(&pair[1]).is_eq() == (pair[0] == pair[1])));
    assert_survives(&names);
    true
}

fn assert_survives(names: &[NodeName]) {
    let list = hostlist::compress(names);
    assert!(hostlist::expand(&list).is_ok_and(|again| again == names), "{list:?} is not {names:?}");
}
