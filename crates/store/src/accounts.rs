//! The accounts, and what ended jobs were charged.

use drover_model::{Accounts, Charged, Spent};

use crate::sql::{Batch, values};
use crate::{Commit, Error, Store, encode};

impl Store {
    pub(crate) fn accounts(&self) -> Result<(Accounts, Vec<Charged>), Error> {
        let accounts = self.records("SELECT record FROM accounts", values![])?.pop();
        Ok((accounts.unwrap_or_default(), self.records("SELECT record FROM charges", values![])?))
    }
}

pub fn write(batch: &mut Batch<'_>, commit: &Commit<'_>) -> Result<(), Error> {
    if let Some(accounts) = commit.accounts {
        batch.add(
            "INSERT INTO accounts VALUES (0, ?1) ON CONFLICT (id) DO UPDATE SET record = ?1",
            values![encode(accounts)?],
        );
    }
    for charged in commit.charges {
        let subject = encode(&charged.subject)?;
        if charged.spent == Spent::default() {
            batch.add("DELETE FROM charges WHERE subject = ?1", values![subject]);
        } else {
            batch.add(
                "INSERT INTO charges VALUES (?1, ?2) ON CONFLICT (subject) DO UPDATE SET record = ?2",
                values![subject, encode(charged)?],
            );
        }
    }
    Ok(())
}
