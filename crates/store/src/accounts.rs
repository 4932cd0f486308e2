//! The accounts, and what ended jobs were charged.

use drover_model::{Accounts, Charged, Spent};
use rusqlite::{Transaction, params};

use crate::{Commit, Error, Store, encode};

impl Store {
    pub(crate) fn accounts(&self) -> Result<(Accounts, Vec<Charged>), Error> {
        let accounts = self.records("SELECT record FROM accounts", [])?.pop().unwrap_or_default();
        Ok((accounts, self.records("SELECT record FROM charges", [])?))
    }
}

pub fn write(transaction: &Transaction<'_>, commit: &Commit<'_>) -> rusqlite::Result<()> {
    if let Some(accounts) = commit.accounts {
        transaction
            .execute("INSERT OR REPLACE INTO accounts VALUES (0, ?)", [encode(accounts)?])?;
    }
    for charged in commit.charges {
        let subject = encode(&charged.subject)?;
        if charged.spent == Spent::default() {
            transaction
                .prepare_cached("DELETE FROM charges WHERE subject = ?")?
                .execute([subject])?;
        } else {
            transaction
                .prepare_cached("INSERT OR REPLACE INTO charges VALUES (?, ?)")?
                .execute(params![subject, encode(charged)?])?;
        }
    }
    Ok(())
}
