//! A login node's agent: a door, and nothing behind it but the way to the controller.

use drover_model::Refusal;

use crate::{Controllers, Door, Uplink};

/// Returns only if the controller turns this host away.
pub async fn serve_login(door: Door, controllers: Controllers) -> Refusal {
    let uplink = Uplink::new(controllers);
    tokio::spawn(door.serve(uplink.clone()));
    uplink.carry_calls().await
}
