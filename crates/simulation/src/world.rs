//! Everything that there is, and the loop that takes one step at a time.

use std::collections::BTreeMap;

use drover_model::{NodeName, Settings, Timestamp};
use drover_wire::agent::ToAgent;

use crate::Tally;
use crate::agent::Agent;
use crate::agent_turn::Chore;
use crate::calls::Call;
use crate::controller::Controller;
use crate::dice::Dice;
use crate::drain::Stage;
use crate::machine::Machine;
use crate::mix::{self, Mix};
use crate::network::{Link, Way};
use crate::sandbox::Images;
use crate::store::Store;
use crate::trace::{Tracer, trace};
use crate::witness::Witness;

/// Many times what any seed needs.
const MOST_STEPS: u64 = 500_000;

/// Nodes, links and calls are named by their places in the world's lists.
pub enum Event {
    Wish,
    Fault,
    Calm,
    Tend,
    StartController,
    Turn,
    /// A leader that has been replaced wakes, and sends what it had committed.
    DeposedWakes(u64, Vec<(usize, ToAgent)>),
    Call(usize),
    Retry(usize),
    Carry(usize, Way),
    Mend(usize),
    Boot(usize),
    StartAgent(usize),
    AgentTurn(usize),
    Duty(usize),
    /// With the life of the agent that began it.
    Done(usize, u64, Chore),
    Supervise(usize),
}

/// One host's clocks.
pub struct Clock {
    /// How far the time of day is ahead, in milliseconds.
    pub error: i64,
    /// Of the clock that nobody sets, in thousandths of the true rate.
    pace: u64,
    started: u64,
}

impl Clock {
    /// Two paces differ by less than the tenth that a lease allows for.
    pub fn new(now: u64, error: i64, dice: &mut Dice) -> Self {
        Self { error, pace: dice.one_of([960, 1000, 1040]), started: now }
    }

    pub fn time_of_day(&self, now: u64) -> Timestamp {
        Timestamp(1_800_000_000_000 + self.error).plus_millis(now)
    }

    pub fn steady(&self, now: u64) -> u64 {
        1 + (now - self.started) * self.pace / 1000
    }

    /// The true time in which the steady clock advances by at least this much.
    pub fn time_for(&self, millis: u64) -> u64 {
        millis * 1000 / self.pace + 2
    }
}

pub struct World {
    pub dice: Dice,
    pub mix: Mix,
    /// The true time, in milliseconds.
    pub now: u64,
    agenda: BTreeMap<(u64, u64), Event>,
    planned: u64,
    pub steps: u64,
    pub stage: Stage,
    /// The configuration file.
    pub settings: Settings,
    pub store: Store,
    pub leader: Option<Controller>,
    pub leaders_clock: Clock,
    /// The furthest ahead that any leader's clock has been.
    pub most_error: i64,
    pub names: Vec<NodeName>,
    pub machines: Vec<Machine>,
    pub agents: Vec<Option<Agent>>,
    pub links: Vec<Link>,
    pub calls: Vec<Call>,
    pub images: Images,
    pub witness: Witness,
    pub tally: Tally,
    pub trace: Option<Tracer>,
}

impl World {
    pub fn new(seed: u64, trace: Option<Tracer>) -> Self {
        let mut dice = Dice::new(seed);
        let mix = Mix::draw(&mut dice);
        let machine = |node| Machine::new(mix::facts(node, &mut dice), Clock::new(0, 0, &mut dice));
        Self {
            machines: (0..mix.nodes).map(machine).collect(),
            names: (1..=mix.nodes).map(|number| format!("n{number}").into()).collect(),
            agents: (0..mix.nodes).map(|_| None).collect(),
            settings: mix.settings(&mut dice),
            leaders_clock: Clock::new(0, 0, &mut dice),
            most_error: 0,
            now: 0,
            agenda: BTreeMap::new(),
            planned: 0,
            steps: 0,
            stage: Stage::Storm,
            store: Store::default(),
            leader: None,
            links: Vec::new(),
            calls: Vec::new(),
            images: Images::default(),
            witness: Witness::default(),
            tally: Tally::default(),
            trace,
            dice,
            mix,
        }
    }

    pub fn after(&mut self, millis: u64, event: Event) {
        self.planned += 1;
        self.agenda.insert((self.now + millis, self.planned), event);
    }

    /// After any time up to `most`.
    pub fn within(&mut self, most: u64, event: Event) {
        let millis = self.dice.span(most);
        self.after(millis, event);
    }

    /// Whether a mishap that strikes this percentage of the time does so now.
    pub fn goes_wrong(&mut self, percent: u64) -> bool {
        percent > 0 && self.stage == Stage::Storm && self.dice.chance(percent)
    }

    pub fn place_of(&self, name: &NodeName) -> usize {
        self.names.iter().position(|own| own == name).expect("the core made up a node")
    }

    pub fn run(&mut self) {
        trace!(self, "world", "{:?}", self.mix);
        self.after(0, Event::StartController);
        (0..self.mix.nodes).for_each(|node| self.after(1, Event::Boot(node)));
        let most_wishes = self.dice.one_of([6, 10, 10, 20]);
        for _ in 0..self.dice.roll(3..most_wishes) {
            let at = self.dice.roll(100..self.mix.storm_ends);
            self.after(at, Event::Wish);
        }
        self.after(self.mix.storm_ends, Event::Calm);
        while self.stage != Stage::Over {
            let ((now, _), event) = self.agenda.pop_first().expect("agents always have duties");
            (self.now, self.steps) = (now, self.steps + 1);
            assert!(self.steps < MOST_STEPS, "something spins: at {now} ms");
            self.take_step(event);
            self.check_machines();
        }
    }

    fn take_step(&mut self, event: Event) {
        match event {
            Event::Wish | Event::Fault if self.stage != Stage::Storm => {}
            Event::Wish => self.make_wish(),
            Event::Fault => self.strike(),
            Event::Calm => self.calm(),
            Event::Tend => self.tend(),
            Event::StartController => self.start_controller(),
            Event::Turn => self.controller_turn(),
            Event::DeposedWakes(epoch, messages) => {
                trace!(self, "deposed", "wakes, and sends {} late orders", messages.len());
                messages.into_iter().for_each(|(link, message)| self.send_down(link, message));
                self.close_links_of(epoch);
            }
            Event::Call(call) => self.deliver_call(call),
            Event::Retry(call) => self.retry(call),
            Event::Carry(link, way) => self.carry(link, way),
            Event::Mend(node) => self.mend(node),
            Event::Boot(node) => self.boot(node),
            Event::StartAgent(node) => self.start_agent(node),
            Event::AgentTurn(node) => self.agent_turn(node),
            Event::Duty(node) => self.do_duty(node),
            Event::Done(node, life, chore) => self.finish_chore(node, life, chore),
            Event::Supervise(node) => self.supervise(node),
        }
    }
}
