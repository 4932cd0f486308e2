//! What ranks publish through PMI-1 and PMI-2, within stated bounds.

use std::collections::HashMap;

use drover_model::Bytes;

use super::collective::EXCHANGE_BYTES;

pub const KEY_BYTES: usize = 256;
pub const VALUE_BYTES: usize = 1024;
/// What an entry is charged beyond its text, so that many tiny ones are bounded too.
const ENTRY_OVERHEAD: usize = 32;

#[derive(Default)]
pub struct Keys {
    entries: HashMap<Bytes, Bytes>,
    charged: usize,
}

impl Keys {
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.entries.get(&key.into()).map(|value| &value[..])
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), String> {
        if key.len() > KEY_BYTES {
            return Err(format!("a key is longer than {KEY_BYTES} bytes"));
        } else if value.len() > VALUE_BYTES {
            return Err(format!("a value is longer than {VALUE_BYTES} bytes"));
        }
        self.charged += value.len();
        match self.entries.insert(key.into(), value.into()) {
            Some(replaced) => self.charged -= replaced.len(),
            None => self.charged += key.len() + ENTRY_OVERHEAD,
        }
        if self.charged > EXCHANGE_BYTES {
            return Err(format!("the keys and values pass {} MiB", EXCHANGE_BYTES >> 20));
        }
        Ok(())
    }

    /// The packs of several nodes, joined end to end, are again a pack.
    pub fn pack(&self) -> Vec<u8> {
        let mut pack = Vec::new();
        for entry in &self.entries {
            // A vector takes whatever is written to it.
            let _ = minicbor::encode(entry, &mut pack);
        }
        pack
    }

    pub fn unpack(&mut self, pack: &[u8]) -> Result<(), String> {
        let mut decoder = minicbor::Decoder::new(pack);
        while decoder.position() < pack.len() {
            let (key, value): (Bytes, Bytes) =
                decoder.decode().map_err(|error| error.to_string())?;
            self.put(&key, &value)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_bounded_one_by_one_and_together() {
        let mut keys = Keys::default();
        assert!(keys.put(&[b'k'; KEY_BYTES + 1], b"").is_err());
        assert!(keys.put(b"k", &[b'v'; VALUE_BYTES + 1]).is_err());
        let (value, most) = ([b'v'; VALUE_BYTES], EXCHANGE_BYTES / VALUE_BYTES);
        assert!((0..=most).all(|_| keys.put(b"again", &value).is_ok()));
        assert!((0..=most).any(|index| keys.put(&index.to_ne_bytes(), &value).is_err()));
    }
}
