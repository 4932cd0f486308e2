//! The one source of chance. It draws only 64-bit numbers, so a seed means the same everywhere.

use std::ops::Range;

pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn roll(&mut self, range: Range<u64>) -> u64 {
        self.0.u64(range)
    }

    pub fn count(&mut self, range: Range<u32>) -> u32 {
        self.roll(range.start.into()..range.end.into()) as u32
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.roll(0..end as u64) as usize
    }

    pub fn chance(&mut self, percent: u64) -> bool {
        self.roll(0..100) < percent
    }

    pub fn maybe<T>(&mut self, percent: u64, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.chance(percent).then(|| make(self))
    }

    pub fn one_of<T: Clone, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.below(N)].clone()
    }

    pub fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        (!items.is_empty()).then(|| items.swap_remove(self.below(items.len())))
    }

    /// Up to `most`, and as often milliseconds as minutes: races lie at every scale.
    pub fn span(&mut self, most: u64) -> u64 {
        let scale = most >> self.count(0..most.max(2).ilog2());
        self.roll(scale / 2..scale + 1)
    }
}
