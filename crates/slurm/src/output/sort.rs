//! `--sort`: a list of format letters or field names, each with an optional `+` or `-`.

use std::cmp::Ordering;

use super::{Context, Field, FormatError, Table};

pub struct Order<R: 'static> {
    /// Each with whether it descends.
    keys: Vec<(&'static Field<R>, bool)>,
}

impl<R> Order<R> {
    pub fn new(list: &str, table: &Table<R>) -> Result<Self, FormatError> {
        let key = |item: &str| {
            let name = item.trim_start_matches(['+', '-', '%']);
            let field =
                name.parse().map_or_else(|_| table.named(name), |letter| table.lettered(letter));
            let field = field.map_err(|_| FormatError::UnknownSortKey(item.to_owned()))?;
            Ok((field, item.starts_with('-')))
        };
        let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
        Ok(Self { keys: items.map(key).collect::<Result<_, _>>()? })
    }

    /// Records that tie keep their order. Each key is read once.
    pub fn sorted(&self, records: Vec<R>, context: &Context) -> impl Iterator<Item = R> + use<R> {
        let read = |record| self.keys.iter().map(move |(field, _)| (field.read)(record, context));
        let mut values = Vec::with_capacity(records.len() * self.keys.len());
        values.extend(records.iter().flat_map(read));
        let of = |position: usize| &values[position * self.keys.len()..];
        let mut positions: Vec<usize> = (0..records.len()).collect();
        positions.sort_by(|&left, &right| {
            let pairs = self.keys.iter().zip(of(left).iter().zip(of(right)));
            let mut orders =
                pairs.map(
                    |(&(_, descends), (left, right))| {
                        if descends { right.compare(left) } else { left.compare(right) }
                    },
                );
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        });
        drop(values);
        let mut records: Vec<Option<R>> = records.into_iter().map(Some).collect();
        positions.into_iter().filter_map(move |position| records[position].take())
    }
}
