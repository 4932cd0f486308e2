//! Interconnect accounting: what each step sends and receives, from sources that stack.
//!
//! All that has to outlive the agent is in the kernel or in a step's [`Meter`], which the ledger
//! keeps. A source that fails loses its own counts and nothing else.

mod bpf;
mod ofed;
mod ports;
mod series;
mod sysfs;

use std::collections::HashMap;
use std::io;
use std::path::Path;

pub use bpf::probe;
use drover_model::{
    Channel, Flow, NodeName, Peer, StepKey, Timestamp, Traffic, TrafficDetail, TrafficPoint,
    TrafficSettings,
};
use minicbor::{CborLen, Decode, Encode};
pub use ofed::has_ports;

trait Source {
    /// Starts counting for a step that has no process yet. None if the source is not in use.
    fn begin(&mut self, settings: &TrafficSettings, cgroup: Option<&Path>) -> Began;

    /// The totals since [`Self::begin`], which may have been an earlier agent's.
    fn read(&mut self, mark: &mut Mark) -> io::Result<Reading>;

    /// The same, for a step that has no process left.
    fn read_last(&mut self, mark: &mut Mark, _sockets: OpenSockets<'_>) -> io::Result<Reading> {
        self.read(mark)
    }

    /// Frees whatever it keeps for the step. Safe to repeat.
    fn forget(&mut self, _mark: &Mark) -> io::Result<()> {
        Ok(())
    }
}

type Began = io::Result<Option<Mark>>;
/// Opens those of the network that a step ran on.
type OpenSockets<'a> = &'a dyn Fn() -> io::Result<crate::switch::Sockets>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Reading {
    #[n(0)]
    pub totals: Traffic,
    #[n(1)]
    peers: Vec<Peer>,
}

/// A cgroup of no step's, whose sockets `bpf` charges to one step after another.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
struct Adopted {
    #[n(0)]
    mark: Mark,
    /// To the steps that have ended.
    #[n(1)]
    charged: Reading,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Encode, Decode, CborLen)]
pub enum Kind {
    #[n(0)]
    Bpf,
    #[n(1)]
    Sysfs,
    #[n(2)]
    Ofed,
}

/// What a source remembers of a step.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Mark {
    #[n(0)]
    Cgroup(#[n(0)] bpf::StepCgroup),
    #[n(1)]
    Ports(#[n(0)] Vec<ports::Port>),
}

/// The counting of one step.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Meter {
    /// Seconds between samples. 0 means that there is only the last.
    #[n(0)]
    interval: u32,
    #[n(1)]
    sampled: Timestamp,
    #[n(2)]
    marks: Vec<(Kind, Mark)>,
    #[n(3)]
    series: Vec<(Channel, Vec<TrafficPoint>)>,
    /// The first of each source.
    #[n(4)]
    failures: Vec<(Kind, String)>,
    /// Of a step that has ended, until the controller has stored it.
    #[n(5)]
    pub result: Option<Box<TrafficDetail>>,
    #[n(6)]
    adopted: Option<Box<Adopted>>,
}

#[derive(Default)]
pub struct Interconnect {
    pub settings: TrafficSettings,
    bpf: bpf::Bpf,
    sysfs: sysfs::Sysfs,
    ofed: ofed::Ofed,
    /// The last failure that was logged, so that a broken source costs one line, not one a step.
    logged: HashMap<Kind, String>,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Bpf => "bpf",
            Self::Sysfs => "sysfs",
            Self::Ofed => "ofed",
        }
    }
}

impl Reading {
    /// Channel by channel, and peer by peer.
    fn combine(&mut self, other: &Self, operation: fn(Flow, Flow) -> Flow) {
        for &(channel, flow) in &other.totals.0 {
            match self.totals.0.iter_mut().find(|(known, _)| *known == channel) {
                Some((_, total)) => *total = operation(*total, flow),
                None => self.totals.0.push((channel, operation(Flow::default(), flow))),
            }
        }
        let places: HashMap<_, usize> =
            self.peers.iter().map(|peer| peer.address).zip(0..).collect();
        for peer in &other.peers {
            match places.get(&peer.address) {
                Some(&at) => self.peers[at].flow = operation(self.peers[at].flow, peer.flow),
                None => {
                    let flow = operation(Flow::default(), peer.flow);
                    self.peers.push(Peer { flow, ..peer.clone() });
                }
            }
        }
    }
}

impl Meter {
    /// Passes on what the step has adopted. Returns whether there was any.
    pub fn bequeath(&mut self, heir: &mut Self) -> bool {
        self.adopted.take().map(|adopted| heir.adopted = Some(adopted)).is_some()
    }

    /// None if no sample is taken before the end. A clock that was set back holds none up.
    pub fn millis_to_next_sample(&self, now: Timestamp) -> Option<u64> {
        let interval = u64::from(self.interval) * 1000;
        (interval > 0).then(|| interval.saturating_sub(now.0.abs_diff(self.sampled.0)))
    }
}

impl Interconnect {
    fn source(&mut self, kind: Kind) -> &mut dyn Source {
        match kind {
            Kind::Bpf => &mut self.bpf,
            Kind::Sysfs => &mut self.sysfs,
            Kind::Ofed => &mut self.ofed,
        }
    }

    /// `cgroup` is where the step's will be. None is returned if there is nothing to count or report.
    pub fn begin(
        &mut self,
        cgroup: Option<&Path>,
        interval: Option<u32>,
        now: Timestamp,
    ) -> Option<Meter> {
        let settings = self.settings.clone();
        let mut meter = Meter {
            interval: interval.unwrap_or(settings.interval),
            sampled: now,
            marks: Vec::new(),
            series: Vec::new(),
            failures: Vec::new(),
            result: None,
            adopted: None,
        };
        for kind in [Kind::Bpf, Kind::Sysfs, Kind::Ofed] {
            match self.source(kind).begin(&settings, cgroup) {
                Ok(mark) => meter.marks.extend(mark.map(|mark| (kind, mark))),
                Err(error) => self.fail(&mut meter.failures, kind, &error),
            }
        }
        (!meter.marks.is_empty() || !meter.failures.is_empty()).then_some(meter)
    }

    /// From now on the step is also charged for the sockets that were made in `cgroup`, a sibling
    /// of its own.
    pub fn adopt(&mut self, meter: &mut Meter, cgroup: Option<&Path>) {
        if meter.marks.iter().any(|(kind, _)| *kind == Kind::Bpf) {
            let adopted = |mark| Box::new(Adopted { mark, charged: Reading::default() });
            match self.bpf.begin(&self.settings, cgroup) {
                Ok(mark) => meter.adopted = mark.map(adopted),
                Err(error) => self.fail(&mut meter.failures, Kind::Bpf, &error),
            }
        }
    }

    /// The totals so far. They are added to the series as those of the time `at`.
    pub fn sample(&mut self, meter: &mut Meter, at: Timestamp) -> Reading {
        self.read(meter, at, None)
    }

    fn read(
        &mut self,
        meter: &mut Meter,
        at: Timestamp,
        ended: Option<OpenSockets<'_>>,
    ) -> Reading {
        let mut read = |kind, mark: &mut Mark| {
            let reading = match ended {
                Some(sockets) => self.source(kind).read_last(mark, sockets),
                None => self.source(kind).read(mark),
            };
            reading.inspect_err(|error| self.fail(&mut meter.failures, kind, error)).ok()
        };
        let mut all = Reading::default();
        for reading in meter.marks.iter_mut().filter_map(|(kind, mark)| read(*kind, mark)) {
            all.combine(&reading, Flow::plus);
        }
        if let Some(adopted) = &mut meter.adopted
            && let Some(mut share) = read(Kind::Bpf, &mut adopted.mark)
        {
            share.combine(&adopted.charged, Flow::minus);
            share.peers.retain(|peer| !peer.flow.is_zero());
            all.combine(&share, Flow::plus);
            if ended.is_some() {
                adopted.charged.combine(&share, Flow::plus);
            }
        }
        for &(channel, flow) in all.totals.0.iter().filter(|(_, flow)| !flow.is_zero()) {
            let point = TrafficPoint { at, sent: flow.sent_bytes, received: flow.received_bytes };
            match meter.series.iter_mut().find(|(known, _)| *known == channel) {
                Some((_, points)) => series::add(points, point),
                None => {
                    let mut points = vec![TrafficPoint { at: meter.sampled, sent: 0, received: 0 }];
                    series::add(&mut points, point);
                    meter.series.push((channel, points));
                }
            }
        }
        meter.sampled = at;
        all
    }

    /// Takes a sample, and gathers all that is known. `ended` is for the last one.
    pub fn detail(
        &mut self,
        meter: &mut Meter,
        step: StepKey,
        node: &NodeName,
        at: Timestamp,
        ended: Option<OpenSockets<'_>>,
    ) -> TrafficDetail {
        let Reading { totals, peers } = self.read(meter, at, ended);
        let failures = meter.failures.iter().map(|(kind, why)| format!("{}: {why}", kind.name()));
        let (series, failures) = (meter.series.clone(), failures.collect());
        TrafficDetail { step, node: node.clone(), totals, series, peers, failures }
    }

    pub fn forget(&mut self, meter: &Meter) {
        let adopted = meter.adopted.iter().map(|adopted| (Kind::Bpf, &adopted.mark));
        for (kind, mark) in meter.marks.iter().map(|(kind, mark)| (*kind, mark)).chain(adopted) {
            if let Err(error) = self.source(kind).forget(mark) {
                self.fail(&mut Vec::new(), kind, &error);
            }
        }
    }

    /// As [`Self::forget`], and leaves the meter only its result.
    pub fn release(&mut self, meter: &mut Meter) {
        self.forget(meter);
        meter.marks.clear();
    }

    fn fail(&mut self, failures: &mut Vec<(Kind, String)>, kind: Kind, error: &io::Error) {
        let why = error.to_string();
        if self.logged.insert(kind, why.clone()).as_ref() != Some(&why) {
            tracing::warn!("the traffic source {} has failed: {why}", kind.name());
        }
        if failures.iter().all(|(failed, _)| *failed != kind) {
            failures.push((kind, why));
        }
    }
}

#[cfg(test)]
mod tests;
