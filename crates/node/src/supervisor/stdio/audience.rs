//! Who hears a part's events: its one client, and any onlookers. Both get the same frames.

use drover_wire::stream::{FromStep, StepEvent, ToStep};

use super::{Stdio, terminal};
use crate::supervisor::connection::{self, Connection};
use crate::supervisor::poller::Source;

impl Stdio {
    pub fn attach(&mut self, mut connection: Connection) {
        if connection.reassign(Source::Client).is_ok() {
            self.arrivals.push(connection);
            self.hear_audience();
        }
    }

    pub(super) fn publish(&mut self, event: StepEvent) {
        let bytes = if let StepEvent::Output { data, .. } = &event { data.len() } else { 0 };
        let (number, is_last) = (self.events_published, event == StepEvent::Done);
        self.events_published += 1;
        let frame = connection::encode(&FromStep::Event { number, event }, bytes);
        self.onlookers.show(&frame, bytes > 0);
        self.client.publish(frame, bytes, is_last);
        if is_last {
            self.onlookers.close();
        }
    }

    pub(super) fn hear_audience(&mut self) {
        for mut arrival in std::mem::take(&mut self.arrivals) {
            match arrival.fill().and_then(|_| arrival.take()) {
                Ok(None) => self.arrivals.push(arrival),
                Ok(Some(ToStep::Resume { received })) => {
                    self.client.attach(arrival, received);
                    self.client.report_input_taken(self.feed.taken());
                }
                Ok(Some(ToStep::Watch(onlooker))) => {
                    let local = |rank| self.ranks.iter().position(|&ours| ours == rank);
                    let reader = onlooker.input_rank.map(|rank| local(rank).unwrap_or(usize::MAX));
                    self.onlookers.admit(arrival, reader);
                }
                Ok(Some(_)) | Err(_) => {}
            }
        }
        self.hear_client();
        self.onlookers.hear();
    }

    fn hear_client(&mut self) {
        for message in self.client.receive() {
            match message {
                ToStep::Resume { .. } | ToStep::Watch(_) | ToStep::Acknowledge { .. } => {}
                ToStep::Input { offset, data } => {
                    if !self.feed.accept(offset, &data) {
                        return self.client.disconnect();
                    }
                    self.feed_tasks();
                }
                ToStep::InputEnd => {
                    self.feed.end();
                    self.feed_tasks();
                }
                ToStep::Resize(size) => {
                    self.terminal.iter().for_each(|ours| terminal::resize(ours, &size))
                }
                ToStep::Detach => self.detach(),
            }
        }
    }
}
