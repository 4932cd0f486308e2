//! The cluster's certificate authority, and the credentials and tokens that it gave out.

use drover_model::{Bytes, Credential, Invitation};
use minicbor::Decode;
use rusqlite::params;

use crate::{Error, Store, decode, encode};

impl Store {
    /// The authority's key and certificate. A store that has none takes `new`.
    pub fn authority(&mut self, new: (Bytes, Bytes)) -> Result<(Bytes, Bytes), Error> {
        self.connection.execute(
            "INSERT INTO authority SELECT ?, ? WHERE NOT EXISTS (SELECT 1 FROM authority)",
            [&*new.0, &*new.1],
        )?;
        Ok(self.connection.query_row("SELECT key, certificate FROM authority", [], |row| {
            Ok((Bytes(row.get(0)?), Bytes(row.get(1)?)))
        })?)
    }

    pub fn credentials(&self) -> Result<Vec<Credential>, Error> {
        self.all("SELECT record FROM credentials")
    }

    pub fn invitations(&self) -> Result<Vec<Invitation>, Error> {
        self.all("SELECT record FROM invitations")
    }

    fn all<T: for<'b> Decode<'b, ()>>(&self, query: &str) -> Result<Vec<T>, Error> {
        self.connection.prepare(query)?.query_and_then([], |row| decode(row, 0))?.collect()
    }

    /// Adds or replaces them all in one transaction.
    pub fn enrol(
        &mut self,
        credentials: &[Credential],
        invitations: &[Invitation],
    ) -> Result<(), Error> {
        let transaction = self.connection.transaction()?;
        for record in credentials {
            transaction
                .prepare_cached("INSERT OR REPLACE INTO credentials VALUES (?, ?)")?
                .execute(params![record.member.credential.0.cast_signed(), encode(record)?])?;
        }
        for record in invitations {
            transaction
                .prepare_cached("INSERT OR REPLACE INTO invitations VALUES (?, ?)")?
                .execute(params![record.digest.0, encode(record)?])?;
        }
        Ok(transaction.commit()?)
    }
}
