//! The `licences` key: `"matlab:10,ansys:4"`, a list of such, or `{ matlab = 10, ansys = 4 }`.

use std::fmt;

use drover_model::Licence;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::values::List;

pub struct Licences(pub Vec<Licence>);

struct ListOrTable;

impl<'de> Visitor<'de> for ListOrTable {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("licences and their counts, such as \"matlab:10,ansys:4\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        List.visit_str(text)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<String, A::Error> {
        List.visit_seq(items)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<String, A::Error> {
        let mut entries = Vec::new();
        while let Some((name, count)) = table.next_entry::<String, u32>()? {
            entries.push(format!("{name}:{count}"));
        }
        Ok(entries.join(","))
    }
}

impl<'de> Deserialize<'de> for Licences {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let list = source.deserialize_any(ListOrTable)?;
        let licences = Licence::parse_list(&list).map_err(de::Error::custom)?;
        for (place, Licence { name, .. }) in licences.iter().enumerate() {
            if licences[..place].iter().any(|earlier| earlier.is_named(name)) {
                return Err(de::Error::custom(format!("the licence {name} is listed twice")));
            }
        }
        Ok(Self(licences))
    }
}
