//! The cluster's certificate authority, and the credentials and tokens that it gave out.

use drover_model::{Bytes, Credential, Invitation};

use crate::open::only;
use crate::sql::{Batch, values};
use crate::{Error, Store, encode};

impl Store {
    /// The authority's key and certificate. A store that has none takes `new`. They are written
    /// once and never change, so a controller need not lead in order to ask.
    pub fn authority(&mut self, new: (Bytes, Bytes)) -> Result<(Bytes, Bytes), Error> {
        let offer = "INSERT INTO authority VALUES (0, ?1, ?2) ON CONFLICT DO NOTHING";
        let mut batch = Batch::of(offer, values![&*new.0, &*new.1]);
        batch.add("SELECT key, certificate FROM authority", values![]);
        let row = only(self.write_unfenced(&batch)?)?;
        Ok((row.bytes(0)?.into(), row.bytes(1)?.into()))
    }

    pub fn credentials(&self) -> Result<Vec<Credential>, Error> {
        self.records("SELECT record FROM credentials ORDER BY id", values![])
    }

    pub fn invitations(&self) -> Result<Vec<Invitation>, Error> {
        self.records("SELECT record FROM invitations", values![])
    }

    /// Adds or replaces them all in one transaction.
    pub fn enrol(
        &mut self,
        credentials: &[Credential],
        invitations: &[Invitation],
    ) -> Result<(), Error> {
        let mut batch = Batch::default();
        for record in credentials {
            batch.add(
                "INSERT INTO credentials VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET record = ?2",
                values![record.member.credential.0.cast_signed(), encode(record)?],
            );
        }
        for record in invitations {
            batch.add(
                "INSERT INTO invitations VALUES (?1, ?2) ON CONFLICT (digest) DO UPDATE SET record = ?2",
                values![&record.digest.0[..], encode(record)?],
            );
        }
        self.write(&batch).map(drop)
    }

    /// How often the user's tokens for the REST interface have been revoked.
    pub fn token_generation(&self, uid: u32) -> Result<u64, Error> {
        let query = "SELECT generation FROM token_generations WHERE uid = ?1";
        Ok(self.numbers(&Batch::of(query, values![uid]))?.pop().map_or(0, i64::unsigned_abs))
    }

    pub fn raise_token_generation(&mut self, uid: u32) -> Result<(), Error> {
        let raise = "INSERT INTO token_generations VALUES (?1, 1)
            ON CONFLICT (uid) DO UPDATE SET generation = token_generations.generation + 1";
        self.write(&Batch::of(raise, values![uid])).map(drop)
    }
}
