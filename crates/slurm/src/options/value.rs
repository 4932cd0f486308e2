//! The text given to an option.

use std::str::FromStr;

use drover_model::{Bytes, NodeName, hostlist, limits};

use crate::values::{self, Invalid};

#[derive(Clone, Copy)]
pub struct Value<'a>(pub &'a [u8]);

impl<'a> Value<'a> {
    pub fn bytes(self) -> Bytes {
        self.0.into()
    }

    /// Without the white space around it.
    pub fn text(self) -> Result<&'a str, Invalid> {
        Ok(str::from_utf8(self.0).map_err(|_| "it is not UTF-8 text")?.trim())
    }

    /// For comparing with keywords.
    pub fn lowercase(self) -> Result<String, Invalid> {
        Ok(self.text()?.to_ascii_lowercase())
    }

    pub fn number<T: FromStr>(self) -> Result<T, Invalid> {
        values::number(self.text()?)
    }

    /// The items between commas, without empty ones.
    pub fn list(self) -> Result<impl Iterator<Item = &'a str>, Invalid> {
        Ok(self.text()?.split(',').map(str::trim).filter(|item| !item.is_empty()))
    }

    pub fn hosts(self) -> Result<Vec<NodeName>, Invalid> {
        Ok(hostlist::expand(self.text()?)?)
    }

    /// A name or comment. An empty one is none.
    pub fn label(self) -> Result<Option<Bytes>, Invalid> {
        if self.0.len() > limits::LABEL_BYTES {
            return Err(format!("it may be at most {} bytes long", limits::LABEL_BYTES).into());
        }
        Ok((!self.0.is_empty()).then(|| self.bytes()))
    }
}
