//! A value that many records hold without copying it.

use std::ops::Deref;
use std::sync::Arc;

use minicbor::{CborLen, Decode, Decoder, Encode, Encoder, decode, encode};

/// Cheap to clone, and encoded as the value itself. The tasks of an array share one specification.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Shared<T>(Arc<T>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T: Clone> Shared<T> {
    /// Changes this holder's value alone.
    pub fn make_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<C, T: Encode<C>> Encode<C> for Shared<T> {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        T::encode(self, encoder, context)
    }
}

impl<'b, C, T: Decode<'b, C>> Decode<'b, C> for Shared<T> {
    fn decode(decoder: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        T::decode(decoder, context).map(Self::new)
    }
}

impl<C, T: CborLen<C>> CborLen<C> for Shared<T> {
    fn cbor_len(&self, context: &mut C) -> usize {
        T::cbor_len(self, context)
    }
}
