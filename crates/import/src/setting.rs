//! Slurm's settings, each of which remembers what became of it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::rc::Rc;

use crate::{Error, Weight, reasons};

#[derive(Clone, PartialEq, Eq)]
pub struct Place {
    pub file: Rc<Path>,
    pub line: usize,
}

impl Place {
    pub fn error(&self, problem: impl fmt::Display) -> Error {
        Error(format!("{self}: {problem}"))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

pub struct Setting {
    pub place: Place,
    /// As it was written.
    pub key: String,
    pub value: String,
    fate: RefCell<Fate>,
}

enum Fate {
    Untouched,
    Carried,
    Left(Weight, String),
}

impl Setting {
    pub fn new(place: Place, key: String, value: String) -> Self {
        Self { place, key, value, fate: RefCell::new(Fate::Untouched) }
    }

    pub fn is(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }

    /// Whether its value is one of these words.
    pub fn says(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.value.eq_ignore_ascii_case(word))
    }

    pub fn says_yes(&self) -> bool {
        self.says("yes y true up 1")
    }

    /// A default serves many lines, and is listed if it fails any of them.
    pub fn carry(&self) {
        if matches!(*self.fate.borrow(), Fate::Untouched) {
            self.fate.replace(Fate::Carried);
        }
    }

    pub fn leave(&self, reason: impl ToString) {
        self.fate.replace(Fate::Left(Weight::Matters, reason.to_string()));
    }

    pub fn dismiss(&self, reason: impl ToString) {
        self.fate.replace(Fate::Left(Weight::Needless, reason.to_string()));
    }

    pub fn why_left(&self, line: &Line) -> Option<(Weight, String)> {
        match &*self.fate.borrow() {
            Fate::Carried => None,
            Fate::Left(weight, reason) => Some((*weight, reason.clone())),
            Fate::Untouched => {
                let (weight, reason) = reasons::find(line.kind(), self);
                Some((weight, reason.to_owned()))
            }
        }
    }
}

/// It has at least one setting.
pub struct Line {
    pub settings: Vec<Setting>,
}

/// The keys that make the rest of their line describe one thing.
const KINDS: [&str; 8] = [
    "NodeName",
    "PartitionName",
    "NodeSet",
    "DownNodes",
    "FrontendName",
    "Name",
    "SwitchName",
    "BlockName",
];

impl Line {
    pub fn head(&self) -> &Setting {
        &self.settings[0]
    }

    /// None if its settings are the cluster's. A resource of `gres.conf` is a `Name`, even after
    /// a `NodeName`.
    pub fn kind(&self) -> Option<&'static str> {
        let is_gres =
            self.head().is("NodeName") && self.settings.iter().take(8).any(|own| own.is("Name"));
        if is_gres { Some("Name") } else { KINDS.into_iter().find(|kind| self.head().is(kind)) }
    }

    pub fn is_of_slurm_conf(&self) -> bool {
        let keys = ["ClusterName", "SlurmctldHost", "ControlMachine", "NodeName", "PartitionName"];
        keys.into_iter().any(|key| self.head().is(key))
    }
}

/// By their keys, in lower case.
type Settings<'a> = BTreeMap<String, &'a Setting>;

/// The settings of one thing: the cluster, some nodes, a partition or a switch.
pub struct Record<'a> {
    own: Settings<'a>,
    defaults: Rc<Settings<'a>>,
}

/// With more, they are no defaults of Slurm's, and copying them for each line would be slow.
const MOST_DEFAULTS: usize = 256;

impl<'a> Record<'a> {
    pub fn of_cluster(lines: &'a [Line]) -> Self {
        let lines = lines.iter().filter(|line| line.kind().is_none());
        Self { own: last_of_each(lines.flat_map(|line| &line.settings)), defaults: Rc::default() }
    }

    pub fn of_line(line: &'a Line) -> Self {
        Self { own: last_of_each(&line.settings), defaults: Rc::default() }
    }

    /// Each line of this kind, by its first setting, with what earlier `DEFAULT` lines give it.
    pub fn each(kind: &str, lines: &'a [Line]) -> Vec<(&'a Setting, Self)> {
        let (mut records, mut defaults) = (Vec::new(), Rc::<Settings>::default());
        for line in lines.iter().filter(|line| line.head().is(kind)) {
            let own = last_of_each(&line.settings);
            if line.head().says("DEFAULT") {
                line.head().carry();
                let room = MOST_DEFAULTS.saturating_sub(defaults.len());
                Rc::make_mut(&mut defaults).extend(own.into_iter().take(room));
            } else {
                records.push((line.head(), Self { own, defaults: defaults.clone() }));
            }
        }
        records
    }

    /// `keys` are the spellings of one setting, separated by spaces.
    pub fn get(&self, keys: &str) -> Option<&'a Setting> {
        let keys = keys.to_ascii_lowercase();
        let among =
            |settings: &Settings<'a>| keys.split(' ').find_map(|key| settings.get(key).copied());
        among(&self.own).or_else(|| among(&self.defaults))
    }

    pub fn leave_all(&self, reason: impl fmt::Display) {
        self.own.values().for_each(|setting| setting.leave(&reason));
    }

    pub fn dismiss_all(&self, reason: impl fmt::Display) {
        self.own.values().for_each(|setting| setting.dismiss(&reason));
    }
}

/// Slurm takes each of these as often as it is given, and there the first is the chief one.
const REPEATABLE: [&str; 3] = ["SlurmctldHost", "Prolog", "Epilog"];

fn last_of_each<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Settings<'a> {
    let mut last = Settings::new();
    for setting in settings {
        let kept = last.entry(setting.key.to_ascii_lowercase()).or_insert(setting);
        if !std::ptr::eq(*kept, setting) && !REPEATABLE.into_iter().any(|key| setting.is(key)) {
            kept.dismiss(format_args!("it is set again at {}", setting.place));
            *kept = setting;
        }
    }
    last
}
