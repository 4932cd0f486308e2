//! The connections between agents and controllers. As with TCP, each keeps its order, loses
//! messages only by breaking, and holds them while the way is cut.

use std::collections::VecDeque;

use drover_wire::agent::{FromAgent, Report, ToAgent};

use crate::Mechanism;
use crate::agent_turn::News;
use crate::controller::Input;
use crate::trace::trace;
use crate::world::{Event, World};

#[derive(Debug, Clone, Copy)]
pub enum Way {
    Up,
    Down,
}

/// None in a queue is the end of the connection.
pub struct Link {
    pub node: usize,
    /// Of the controller at its other end.
    pub epoch: u64,
    up: VecDeque<Option<FromAgent>>,
    down: VecDeque<Option<ToAgent>>,
    /// Reports that will be sent once more.
    echoes: Vec<FromAgent>,
    is_broken: bool,
}

impl World {
    pub fn open_link(&mut self, node: usize) -> Option<usize> {
        let epoch = self.leader.as_ref().filter(|_| self.machines[node].cut == [false; 2])?.epoch;
        let (up, down) = (VecDeque::new(), VecDeque::new());
        self.links.push(Link { node, epoch, up, down, echoes: Vec::new(), is_broken: false });
        Some(self.links.len() - 1)
    }

    pub fn send_up(&mut self, link: usize, message: FromAgent) {
        if self.links[link].is_broken {
            return;
        }
        // A result may come again at any later time on its connection. The state of a spool does not.
        let is_result =
            matches!(&message, FromAgent::Report(own) if !matches!(own, Report::Spool(_)));
        if is_result && self.goes_wrong(self.mix.repeated) {
            self.links[link].echoes.push(message.clone());
        }
        self.links[link].up.push_back(Some(message));
        self.dispatch(link, Way::Up);
        let echoes = &mut self.links[link].echoes;
        if let Some(echo) = echoes.pop_if(|_| self.dice.chance(40)) {
            self.tally.note(Mechanism::MessageRepeated);
            self.links[link].up.push_back(Some(echo));
            self.dispatch(link, Way::Up);
        }
    }

    /// An order comes twice only in a row: none follows the order to forget what it names.
    pub fn send_down(&mut self, link: usize, message: ToAgent) {
        if self.links[link].is_broken {
            return;
        }
        if self.goes_wrong(self.mix.repeated) {
            self.tally.note(Mechanism::MessageRepeated);
            self.links[link].down.push_back(Some(message.clone()));
            self.dispatch(link, Way::Down);
        }
        self.links[link].down.push_back(Some(message));
        self.dispatch(link, Way::Down);
    }

    /// The other end hears of it after all that was sent before.
    pub fn close(&mut self, link: usize, way: Way) {
        match way {
            Way::Up => self.links[link].up.push_back(None),
            Way::Down => self.links[link].down.push_back(None),
        }
        self.dispatch(link, way);
    }

    pub fn close_links_of(&mut self, epoch: u64) {
        for node in 0..self.mix.nodes {
            let link = self.agents[node].as_ref().and_then(|agent| agent.link);
            if let Some(link) = link.filter(|&link| self.links[link].epoch == epoch) {
                self.close(link, Way::Down);
            }
        }
    }

    /// What is on its way is lost, and nobody is told.
    pub fn break_link(&mut self, link: usize) {
        let link = &mut self.links[link];
        self.tally.note_if(link.up.len() + link.down.len() > 0, Mechanism::MessageLost);
        link.up.clear();
        link.down.clear();
        link.is_broken = true;
    }

    fn dispatch(&mut self, link: usize, way: Way) {
        let is_late = self.goes_wrong(self.mix.late);
        self.tally.note_if(is_late, Mechanism::MessageLate);
        self.within(if is_late { self.mix.lease / 2 } else { 16 }, Event::Carry(link, way));
    }

    /// Delivers the oldest message.
    pub fn carry(&mut self, link: usize, way: Way) {
        let Link { node, epoch, ref mut up, ref mut down, .. } = self.links[link];
        match way {
            _ if self.machines[node].cut[way as usize] => {}
            Way::Up => {
                if let Some(message) = up.pop_front()
                    && self.leader.as_ref().is_some_and(|leader| leader.epoch == epoch)
                {
                    self.give_leader(Input::Agent(link, message));
                }
            }
            Way::Down => {
                if let Some(message) = down.pop_front() {
                    self.tell_agent(node, News::Message(link, message));
                    self.agent_turn_soon(node);
                }
            }
        }
    }

    pub fn mend(&mut self, node: usize) {
        if std::mem::take(&mut self.machines[node].cut) == [false; 2] {
            return;
        }
        trace!(self, "world", "the way to {} is whole again", self.names[node]);
        for link in 0..self.links.len() {
            let Link { node: own, up, down, .. } = &self.links[link];
            let waiting = [(Way::Up, up.len()), (Way::Down, down.len())];
            for (way, count) in waiting.into_iter().filter(|_| *own == node).collect::<Vec<_>>() {
                // Each connection waits for its own retransmission.
                let pause = self.dice.span(self.mix.lease / 4);
                (0..count).for_each(|_| self.after(pause, Event::Carry(link, way)));
            }
        }
    }
}
