//! Points in time and time limits.

use minicbor::{CborLen, Decode, Encode};

/// Milliseconds since the Unix epoch.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, CborLen,
)]
#[cbor(transparent)]
pub struct Timestamp(#[n(0)] pub i64);

impl Timestamp {
    pub fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub fn seconds(self) -> i64 {
        self.0.div_euclid(1000)
    }

    pub fn plus_millis(self, millis: u64) -> Self {
        Self(self.0.saturating_add_unsigned(millis))
    }

    pub fn plus_seconds(self, seconds: u64) -> Self {
        self.plus_millis(seconds.saturating_mul(1000))
    }

    pub fn minus_millis(self, millis: u64) -> Self {
        Self(self.0.saturating_sub_unsigned(millis))
    }

    pub fn minus_seconds(self, seconds: u64) -> Self {
        self.minus_millis(seconds.saturating_mul(1000))
    }

    /// Zero if `earlier` is in fact later, as it can be after the clock is set back.
    pub fn millis_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0).try_into().unwrap_or(0)
    }

    /// The difference of the two times as they are printed, so that Elapsed equals End minus Start.
    pub fn seconds_since(self, earlier: Self) -> u64 {
        (self.seconds() - earlier.seconds()).try_into().unwrap_or(0)
    }
}

impl From<std::time::SystemTime> for Timestamp {
    fn from(time: std::time::SystemTime) -> Self {
        let since_epoch = time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        Self(since_epoch.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

/// Ordered so that any finite limit is less than none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, CborLen)]
pub enum TimeLimit {
    #[n(0)]
    Seconds(#[n(0)] u64),
    #[default]
    #[n(1)]
    Unlimited,
}

impl TimeLimit {
    pub fn seconds(self) -> Option<u64> {
        match self {
            Self::Seconds(seconds) => Some(seconds),
            Self::Unlimited => None,
        }
    }
}
