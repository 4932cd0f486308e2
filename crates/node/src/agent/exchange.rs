//! The agents' two halves of a link between supervisors. They pass frames on and keep nothing.

use std::path::PathBuf;

use drover_link::{Connection, Reader, Writer};
use drover_wire::exchange::{Knock, Letter, Receipt};
use drover_wire::frame::FrameError;
use drover_wire::{Address, PeerOpening, socket};
use minicbor::{Decode, Encode};

use crate::supervisor::protocol::Purpose;

/// Links the supervisor at `socket` to the step's node `to`. It learns of a failure by the hang-up.
pub async fn dial(socket: PathBuf, knock: Knock, to: u32, address: Address) {
    let link = async {
        let mut supervisor = Connection::adopt(socket::connect(&socket)?)?;
        supervisor.writer.send(&Purpose::SendLetters { step: knock.step, to }).await?;
        let mut peer = drover_link::connect(&address).await?;
        peer.writer.send(&PeerOpening::Exchange(knock)).await?;
        join(supervisor, peer).await
    };
    if let Err(error) = link.await {
        tracing::debug!("a link of step {} ended: {error}", knock.step);
    }
}

/// Ends when either side does.
pub async fn join(sender: Connection, receiver: Connection) -> Result<(), FrameError> {
    tokio::select! {
        result = pass_on::<Letter>(sender.reader, receiver.writer) => result,
        result = pass_on::<Receipt>(receiver.reader, sender.writer) => result,
    }
}

async fn pass_on<T>(mut from: Reader, mut to: Writer) -> Result<(), FrameError>
where
    T: Encode<()> + for<'b> Decode<'b, ()>,
{
    loop {
        let frame: T = from.next().await?;
        // A side that has gone may have left last frames for the other direction to read.
        let _ = to.send(&frame).await;
    }
}
