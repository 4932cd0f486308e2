//! Users and groups by name or number.

use super::{Invalid, is_digits};

/// A number is taken as it stands, which spares a look-up.
pub fn uid(text: &str) -> Result<u32, Invalid> {
    if is_digits(text) {
        return super::number(text);
    }
    let user = uzers::get_user_by_name(text).ok_or_else(|| format!("there is no user {text}"))?;
    Ok(user.uid())
}

pub fn gid(text: &str) -> Result<u32, Invalid> {
    if is_digits(text) {
        return super::number(text);
    }
    let group =
        uzers::get_group_by_name(text).ok_or_else(|| format!("there is no group {text}"))?;
    Ok(group.gid())
}
