//! What commands are told about accounts.

use drover_model::{Accounts, Share};
use minicbor::{CborLen, Decode, Encode};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct AccountsStatus {
    #[n(0)]
    pub accounts: Accounts,
    /// In the order of `Accounts::walk`. Empty unless they were asked for.
    #[n(1)]
    pub shares: Vec<Share>,
}
