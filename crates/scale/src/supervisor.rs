//! A simulated supervisor, behind the real relay. Its one task prints a line, and exits at the end
//! of its input.

use std::io;
use std::os::unix::net::UnixStream;

use drover_link::{Connection, StepHost};
use drover_model::{Exit, StepKey};
use drover_wire::exchange::Knock;
use drover_wire::frame::FrameError;
use drover_wire::stream::{Channel, FromStep, PartState, StepEvent, StepSecret, ToStep};

pub const LINE: &str = "up\n";

pub struct Supervisors {
    pub rank: u32,
}

impl StepHost for Supervisors {
    async fn open(
        &self,
        _: StepKey,
        _: StepSecret,
        _: PartState,
    ) -> io::Result<Option<UnixStream>> {
        let (relays, own) = tokio::net::UnixStream::pair()?;
        tokio::spawn(supervise(own.into(), self.rank));
        relays.into_std().map(Some)
    }

    async fn exchange(&self, _: Knock, _: Connection) -> Result<(), FrameError> {
        Err(io::Error::other("a simulated node has no MPI ranks").into())
    }
}

async fn supervise(mut relay: Connection, rank: u32) -> Result<(), FrameError> {
    let event = |number, event| FromStep::Event { number, event };
    let line = StepEvent::Output { rank, channel: Channel::Stdout, data: LINE.into() };
    relay.writer.send(&event(0, line)).await?;
    while relay.reader.next::<ToStep>().await? != ToStep::InputEnd {}
    relay.writer.queue(&event(1, StepEvent::TaskEnded { rank, exit: Exit::SUCCESS }))?;
    relay.writer.send(&event(2, StepEvent::Done)).await?;
    while relay.reader.next::<ToStep>().await? != (ToStep::Acknowledge { received: 3 }) {}
    Ok(())
}
