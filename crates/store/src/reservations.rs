//! The reservations that are not yet over.

use drover_model::Reservation;
use rusqlite::{Transaction, params};

use crate::encode;

/// A name with no record is deleted.
pub fn write(
    transaction: &Transaction<'_>,
    changed: &[(String, Option<Reservation>)],
) -> rusqlite::Result<()> {
    for (name, record) in changed {
        match record {
            Some(record) => transaction.execute(
                "INSERT OR REPLACE INTO reservations VALUES (?, ?)",
                params![name, encode(record)?],
            )?,
            None => transaction.execute("DELETE FROM reservations WHERE name = ?", [name])?,
        };
    }
    Ok(())
}
