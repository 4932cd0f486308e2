//! A value that many records hold without copying it.

use std::any::Any;
use std::cell::RefCell;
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

/// A larger value is not held on to for the sake of the next.
const REMEMBERED_BYTES: usize = 64 << 10;

/// A value, and the bytes that it was decoded from.
struct Decoded<T>(Shared<T>, Vec<u8>);

thread_local! {
    /// The latest [`Decoded`] of each type.
    static LATEST: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// Sharing survives a journey: the same bytes as last time give the same value, unread. No CBOR
/// item is the beginning of another, so input that starts with those bytes is that item.
impl<'b, C, T: Decode<'b, C> + 'static> Decode<'b, C> for Shared<T> {
    fn decode(decoder: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        let start = decoder.position();
        let input = decoder.input().get(start..).unwrap_or_default();
        let repeated = LATEST.try_with(|latest| {
            let latest = latest.borrow();
            let Decoded::<T>(value, bytes) = latest.iter().find_map(|it| it.downcast_ref())?;
            input.starts_with(bytes).then(|| (value.clone(), bytes.len()))
        });
        if let Ok(Some((value, length))) = repeated {
            decoder.set_position(start + length);
            return Ok(value);
        }
        let value = Self::new(T::decode(decoder, context)?);
        let bytes = input.get(..decoder.position() - start);
        if let Some(bytes) = bytes.filter(|bytes| (1..=REMEMBERED_BYTES).contains(&bytes.len())) {
            let _ = LATEST.try_with(|latest| {
                let mut latest = latest.borrow_mut();
                match latest.iter_mut().find_map(|it| it.downcast_mut()) {
                    Some(Decoded::<T>(known, known_bytes)) => {
                        *known = value.clone();
                        bytes.clone_into(known_bytes);
                    }
                    None => latest.push(Box::new(Decoded(value.clone(), bytes.to_vec()))),
                }
            });
        }
        Ok(value)
    }
}

impl<C, T: CborLen<C>> CborLen<C> for Shared<T> {
    fn cbor_len(&self, context: &mut C) -> usize {
        T::cbor_len(self, context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_values_are_shared_again_and_others_are_not_mistaken_for_them() {
        let sent = [vec![1, 2], vec![1, 2], vec![1, 2, 3], vec![1], vec![1, 2]].map(Shared::new);
        let bytes = minicbor::to_vec(&sent).unwrap();
        let mut received: Vec<Shared<Vec<u32>>> = minicbor::decode(&bytes).unwrap();
        assert_eq!(received, sent);
        assert!(Arc::ptr_eq(&received[0].0, &received[1].0));
        received[4].make_mut().push(9);
        assert_eq!(minicbor::decode::<Vec<Shared<Vec<u32>>>>(&bytes).unwrap(), sent);
    }
}
