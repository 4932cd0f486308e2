//! Reading the configuration again, for `scontrol reconfigure` and SIGHUP.

use std::sync::Arc;

use drover_model::{Refusal, RefusalKind, Settings};
use drover_wire::call::Reply;

use crate::engine::Engine;

/// Gives the settings as they are now written, or says what is wrong with them.
pub type ReadSettings = Arc<dyn Fn() -> Result<Settings, String> + Send + Sync>;

impl Engine {
    pub fn reload(&mut self) -> Result<Reply, Refusal> {
        let settings = (self.read_settings)().map_err(|mistake| {
            tracing::error!("the configuration stays as it was: {mistake}");
            RefusalKind::InvalidRequest.because(format!("{mistake}; nothing was changed"))
        })?;
        self.cluster.reconfigure(settings);
        self.welcome_all();
        tracing::info!("the configuration was read again");
        Ok(Reply::Done)
    }
}
