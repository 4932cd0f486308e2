//! A login node's agent: a door, and nothing behind it but the way to the controller.

use drover_model::Refusal;
use drover_wire::Address;
use drover_wire::agent::FromAgent;

use crate::{Door, Uplink};

/// Returns only if the controller turns this host away.
pub async fn serve_login(door: Door, controller: Address) -> Refusal {
    let uplink = Uplink::new(controller);
    tokio::spawn(door.serve(uplink.clone()));
    loop {
        match uplink.connect_saying(FromAgent::Login).await {
            Ok((_, mut incoming)) => while incoming.next().await.is_some() {},
            Err(refusal) => return refusal,
        }
    }
}
