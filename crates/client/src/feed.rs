//! Reading the controller's feed of changes, through the restart of any daemon.

use std::time::{Duration, Instant};

use drover_wire::call::Reply;
use drover_wire::watch::{Changes, Interest, Position, WatchRequest};

use crate::{Client, Error, Patience, Session};

/// Changes gather for this long between two calls, so a busy controller answers few of them.
const PACE: Duration = Duration::from_millis(50);

pub struct Feed {
    client: Client,
    interest: Interest,
    position: Position,
    call: Option<Session>,
    answered: Instant,
}

impl Client {
    /// Whatever is listed after this is no older than the start of the feed.
    pub fn feed(&self, interest: Interest) -> Result<(Feed, Changes), Error> {
        let request = WatchRequest::Changes { interest: interest.clone(), after: None };
        let first = changes(self.call(request.into())?)?;
        let client = self.clone().with_patience(Patience::Endless);
        let (position, answered) = (first.next, Instant::now());
        Ok((Feed { client, interest, position, call: None, answered }, first))
    }
}

impl Feed {
    /// One that waits for the controller as long as the feed does.
    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn is_cut_off(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.descriptor().is_none())
    }

    /// None if nothing has changed by the end of `patience`.
    pub fn next_within(&mut self, patience: Duration) -> Result<Option<Changes>, Error> {
        let deadline = Instant::now() + patience;
        let call = match &mut self.call {
            Some(call) => call,
            none => {
                std::thread::sleep(PACE.saturating_sub(self.answered.elapsed()));
                let (interest, after) = (self.interest.clone(), Some(self.position));
                none.insert(self.client.open(WatchRequest::Changes { interest, after }.into())?)
            }
        };
        loop {
            if let Some(reply) = call.advance()? {
                let changes = changes(reply)?;
                (self.call, self.position, self.answered) = (None, changes.next, Instant::now());
                return Ok(Some(changes));
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Ok(None);
            };
            call.wait(Some(left))?;
        }
    }
}

fn changes(reply: Reply) -> Result<Changes, Error> {
    match reply {
        Reply::Changes(changes) => Ok(*changes),
        _ => Err(Error::UnexpectedReply),
    }
}
