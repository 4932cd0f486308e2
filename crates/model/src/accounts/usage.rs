//! Past use, which fades, and the fair share that follows from it.

use minicbor::{CborLen, Decode, Encode};

use crate::{Subject, Timestamp, Tres};

/// Decayed seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Encode, Decode, CborLen)]
pub struct Spent {
    /// Of each resource, in the order of [`Tres::ALL`].
    #[n(0)]
    pub resources: [f64; 4],
    #[n(1)]
    pub wall: f64,
}

/// What the ended jobs of one user in one account, or of one QOS, came to at a time.
#[derive(Debug, Clone, PartialEq, Encode, Decode, CborLen)]
pub struct Charged {
    #[n(0)]
    pub subject: Subject,
    #[n(1)]
    pub spent: Spent,
    #[n(2)]
    pub as_of: Timestamp,
}

/// One association's place in the sharing of the cluster.
#[derive(Debug, Clone, PartialEq, Encode, Decode, CborLen)]
pub struct Share {
    #[n(0)]
    pub subject: Subject,
    #[n(1)]
    pub spent: Spent,
    /// Its part of its own and its siblings' shares.
    #[n(2)]
    pub share_of_level: f64,
    /// Its part of its own and its siblings' use.
    #[n(3)]
    pub usage_of_level: f64,
    /// For a user: 1 for the most underserved, down towards 0.
    #[n(4)]
    pub fair_share: Option<f64>,
}

/// None of its numbers is ever NaN.
impl Eq for Share {}

impl Spent {
    pub fn of(&self, tres: Tres) -> f64 {
        self.resources[tres as usize]
    }

    pub fn times(self, factor: f64) -> Self {
        Self { resources: self.resources.map(|amount| amount * factor), wall: self.wall * factor }
    }

    pub fn include(&mut self, other: Self) {
        self.resources.iter_mut().zip(other.resources).for_each(|(own, more)| *own += more);
        self.wall += other.wall;
    }
}

impl Share {
    /// Above 1 if it has had less than its share, and infinite if it has had nothing.
    pub fn level(&self) -> f64 {
        if self.share_of_level == 0.0 { 0.0 } else { self.share_of_level / self.usage_of_level }
    }
}
