//! The columns of the reports.

use drover_model::Tres;
use uzers::os::unix::UserExt;

use crate::output::{Field, Table, Value as V};
use crate::sacctmgr::keyword;
use crate::values::Invalid;

#[derive(Clone, Copy)]
pub struct TimeUnit {
    /// Its name and its seconds.
    amount: Option<(&'static str, u32)>,
    with_percent: bool,
}

pub struct Row {
    pub account: String,
    pub user: String,
    pub tres: Tres,
    /// These two are seconds of the resource.
    pub used: f64,
    pub capacity: f64,
    pub unit: TimeUnit,
}

const SECONDS: Option<(&str, u32)> = Some(("Seconds", 1));
const MINUTES: Option<(&str, u32)> = Some(("Minutes", 60));
const HOURS: Option<(&str, u32)> = Some(("Hours", 3600));

impl Default for TimeUnit {
    fn default() -> Self {
        Self { amount: MINUTES, with_percent: false }
    }
}

impl TimeUnit {
    pub fn named(name: &str) -> Result<Self, Invalid> {
        let units = [
            ("Seconds|Sec|S", (SECONDS, false)),
            ("Minutes|Min|M", (MINUTES, false)),
            ("Hours|Hour|H", (HOURS, false)),
            ("Percent", (None, true)),
            ("SecPer", (SECONDS, true)),
            ("MinPer", (MINUTES, true)),
            ("HourPer", (HOURS, true)),
        ];
        let (amount, with_percent) = keyword(name, &units)
            .ok_or("write Seconds, Minutes, Hours, Percent, SecPer, MinPer or HourPer")?;
        Ok(Self { amount, with_percent })
    }

    pub fn describe(self, resource: &str) -> String {
        let amount = self.amount.map(|(name, _)| format!("{resource} {name}"));
        let percent = self.with_percent.then(|| "Percentage of Total".to_owned());
        amount.into_iter().chain(percent).collect::<Vec<_>>().join("/")
    }
}

impl Row {
    fn text(&self, seconds: f64) -> String {
        let percent = 100.0 * seconds / self.capacity.max(1.0);
        match (self.unit.amount.map(|(_, unit)| seconds / f64::from(unit)), self.unit.with_percent)
        {
            (Some(amount), false) => format!("{amount:.0}"),
            (Some(amount), true) => format!("{amount:.0}({percent:.2}%)"),
            (None, _) => format!("{percent:.2}%"),
        }
    }

    fn amount(&self, seconds: f64) -> V<'_> {
        V::word(self.text(seconds))
    }

    /// The characters that its longest amount takes.
    pub fn widest(&self) -> usize {
        self.text(self.capacity.max(self.used)).len()
    }

    fn proper_name(&self) -> V<'_> {
        let name =
            uzers::get_user_by_name(&self.user).map(|user| user.gecos().display().to_string());
        V::Text(
            name.unwrap_or_default()
                .split(',')
                .next()
                .unwrap_or_default()
                .as_bytes()
                .to_vec()
                .into(),
        )
    }
}

type F = Field<Row>;

#[rustfmt::skip]
pub const TABLE: Table<Row> = Table { subject: "report", sections: &[&[
    F::sized("Cluster", 9, |_, c| V::word(&c.cluster)),
    F::headed("Account|Accounts", "Account", 15, |row, _| V::text(row.account.as_bytes())),
    F::sized("Login", 9, |row, _| V::word(&row.user)),
    F::headed("Proper|ProperName", "Proper Name", 15, |row, _| row.proper_name()),
    F::headed("TRESName", "TRES Name", 14, |row, _| V::word(row.tres.slurm_name())),
    F::sized("Used", 12, |row, _| row.amount(row.used)),
    F::sized("Allocated", 12, |row, _| row.amount(row.used)),
    F::sized("Idle", 12, |row, _| row.amount((row.capacity - row.used).max(0.0))),
    F::sized("Reported", 12, |row, _| row.amount(row.capacity)),
    // No history of these is kept, and Idle includes them. Scripts count the columns.
    F::sized("Down", 12, |row, _| row.amount(0.0)),
    F::headed("PlannedDown", "PLND Down", 12, |row, _| row.amount(0.0)),
    F::headed("Planned|Reserved", "Planned", 12, |row, _| row.amount(0.0)),
    F::sized("Energy", 8, |row, _| row.amount(0.0)),
]] };
