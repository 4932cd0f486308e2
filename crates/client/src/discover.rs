//! Finding the cluster that a command should talk to.

use drover_wire::SOCKET_VARIABLE;

use crate::{Client, Error};

impl Client {
    pub fn discover() -> Result<Self, Error> {
        let socket = std::env::var_os(SOCKET_VARIABLE)
            .ok_or_else(|| Error::NoCluster(format!("{SOCKET_VARIABLE} is not set")))?;
        Ok(Self::at(socket))
    }
}
