//! Which windows and keys are out.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Adapter, NetworkHolder, NetworkTable, NodeName, Timestamp, WindowLease};

pub struct Ledger {
    windows: BTreeMap<NodeName, Vec<WindowLease>>,
    /// How many windows of each key are out.
    keys: BTreeMap<u32, usize>,
    last_key: u32,
}

impl Ledger {
    /// Keys start from the time, so that neither a restarted controller nor another cluster on
    /// the same machines is likely to repeat recent ones.
    pub fn new(now: Timestamp) -> Self {
        let last_key = now.0.rem_euclid(NetworkTable::KEYS.into()) as u32;
        Self { windows: BTreeMap::new(), keys: BTreeMap::new(), last_key }
    }

    /// Enters the table's windows on the nodes that are `still_held`.
    pub fn claim(
        &mut self,
        holder: NetworkHolder,
        table: &NetworkTable,
        still_held: impl Fn(&NodeName) -> bool,
    ) {
        let key = table.key;
        for member in table.members.iter().filter(|member| still_held(&member.node)) {
            let leases = member.windows.iter().cloned();
            let leases = leases.map(|window| WindowLease { holder, key, window });
            self.windows.entry(member.node.clone()).or_default().extend(leases);
            *self.keys.entry(key).or_default() += member.windows.len();
        }
    }

    /// Returns whether the holder had any window there.
    pub fn release(&mut self, holder: NetworkHolder, node: &NodeName) -> bool {
        let Some(leases) = self.windows.get_mut(node) else { return false };
        let before = leases.len();
        for lease in leases.extract_if(.., |lease| lease.holder == holder) {
            match self.keys.get_mut(&lease.key) {
                Some(out @ 2..) => *out -= 1,
                _ => _ = self.keys.remove(&lease.key),
            }
        }
        leases.len() < before
    }

    /// In turn, so that a key rests for as long as possible. None is 0.
    pub fn next_key(&mut self) -> Option<u32> {
        let mut keys = (self.last_key + 1..NetworkTable::KEYS).chain(1..=self.last_key);
        self.last_key = keys.find(|key| !self.keys.contains_key(key))?;
        Some(self.last_key)
    }

    pub fn leases_on(&self, node: &NodeName) -> &[WindowLease] {
        self.windows.get(node).map_or(&[], Vec::as_slice)
    }

    fn taken(&self, node: &NodeName, adapter: &Adapter) -> impl Iterator<Item = u32> {
        let windows = self.leases_on(node).iter().map(|lease| &lease.window);
        windows.filter(|window| window.adapter.name == adapter.interface.name).map(|w| w.number)
    }

    /// More may be out than there are, if their number was lowered since.
    pub fn free_windows(&self, node: &NodeName, adapter: &Adapter) -> u32 {
        adapter.windows.saturating_sub(self.taken(node, adapter).count() as u32)
    }

    pub fn next_window(&self, node: &NodeName, adapter: &Adapter) -> Option<u32> {
        let taken: BTreeSet<u32> = self.taken(node, adapter).collect();
        let has_room = taken.len() < adapter.windows as usize;
        (0..adapter.windows).find(|number| has_room && !taken.contains(number))
    }
}
