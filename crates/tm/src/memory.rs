//! The caller's memory: arguments to read, and places for results.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::NonNull;

use drover_model::Bytes;
use drover_model::limits::ENVIRONMENT_BYTES;

use crate::failure::{Failure, Result};

/// Room for some values in the caller's memory.
pub struct Place<T> {
    start: NonNull<T>,
    room: usize,
}

// SAFETY: the caller lends the memory to the library, and not to one of its threads.
unsafe impl<T: Send> Send for Place<T> {}

impl<T: Copy> Place<T> {
    /// # Safety
    /// Unless it is null, `pointer` must be good for a write for as long as the place is used.
    pub unsafe fn one(pointer: *mut T) -> Result<Self> {
        // SAFETY: the same promise.
        unsafe { Self::many(pointer, 1) }
    }

    /// # Safety
    /// As for [`Self::one`], for `room` values.
    pub unsafe fn many(pointer: *mut T, room: c_int) -> Result<Self> {
        let room = usize::try_from(room).map_err(|_| Failure::BadEnvironment)?;
        let start = NonNull::new(pointer).or((room == 0).then(NonNull::dangling));
        Ok(Self { start: start.ok_or(Failure::BadEnvironment)?, room })
    }

    pub fn is_empty(&self) -> bool {
        self.room == 0
    }

    pub fn set(&self, value: T) {
        self.fill(&[value]);
    }

    /// With as many as there is room for.
    pub fn fill(&self, values: &[T]) {
        let count = values.len().min(self.room);
        // SAFETY: the place has room for that many, and `values` are our own.
        unsafe { self.start.as_ptr().copy_from_nonoverlapping(values.as_ptr(), count) }
    }
}

/// # Safety
/// `text` is null or ends with a NUL.
pub unsafe fn text(text: *const c_char) -> Option<Bytes> {
    // SAFETY: the same promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes().into())
}

/// The texts before the first null, or the first `most` of them.
///
/// # Safety
/// `list` is null, or holds that many texts.
pub unsafe fn texts(list: *const *const c_char, most: usize) -> Result<Vec<Bytes>> {
    let (mut texts, mut size) = (Vec::new(), 0);
    for index in 0..if list.is_null() { 0 } else { most } {
        // SAFETY: neither a null nor `most` has been passed.
        let Some(text) = (unsafe { text(*list.add(index)) }) else { break };
        size += text.len() + 1;
        if size > ENVIRONMENT_BYTES {
            return Err(Failure::BadEnvironment);
        }
        texts.push(text);
    }
    Ok(texts)
}
