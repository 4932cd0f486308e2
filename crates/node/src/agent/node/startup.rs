//! Taking up where the last agent left off.

use std::collections::HashSet;

use drover_link::Uplink;

use super::Node;
use crate::agent::ledger::{Entry, Ledger};
use crate::agent::machine::{self, Machine};
use crate::agent::pool::Pool;
use crate::agent::recovery;
use crate::agent::spool::{Spool, SupervisorId};
use crate::agent::streams::Streams;
use crate::agent::{Config, Error, Events};
use crate::proctrack::{Cgroups, Pid};
use crate::supervisor::protocol::{FromSupervisor, Site, Status};

impl Node {
    pub fn recover(
        config: Config,
        spool: Spool,
        open_files: Option<u64>,
        uplink: Uplink,
        events: Events,
    ) -> Result<Self, Error> {
        let machine = Machine::detect(&config)?;
        let mut ledger = Ledger::load(spool.ledger(), &machine::boot_id()?)?;
        let supervisors = recovery::take_over(&spool)?;
        let is_live = |run| ledger.runs().contains_key(&run);
        let sandboxes = crate::checkpoint::Sandboxes::recover(spool.sandboxes(), is_live);
        if ledger.runs().is_empty() {
            let mut left = ledger.cgroups().to_vec();
            left.retain(|cgroups| cgroups.remove().is_err());
            ledger.record(Entry::Cgroups(left));
        }
        let name = format!("drover-{}-{}", config.name, spool.tag());
        let cgroups = Cgroups::for_node(&name, machine.is_exclusive);
        if !ledger.cgroups().contains(&cgroups) {
            ledger.record(Entry::Cgroups(
                [ledger.cgroups(), std::slice::from_ref(&cgroups)].concat(),
            ));
        }
        let networks =
            crate::switch::Networks::recover(spool.networks(), |holder| match holder.step {
                Some(step) => {
                    let record =
                        ledger.steps().get(&drover_model::StepKey { run: holder.run, step });
                    record.is_some_and(|record| record.supervisor().is_some())
                }
                None => ledger.runs().contains_key(&holder.run),
            });
        let criu = crate::checkpoint::trial::find_criu(config.criu.as_deref(), &cgroups);
        let defaults = drover_model::Settings::default();
        let mut node = Self {
            facts: machine.facts(&cgroups, &criu)?,
            criu,
            sandboxes,
            site: Site {
                cluster_name: defaults.cluster_name,
                node_tag: spool.tag(),
                door: config.door.as_path().into(),
                commands_dir: config.commands_dir.as_deref().map(Into::into),
                kill_wait: defaults.kill_wait,
                unkillable_wait: defaults.unkillable_wait,
                open_files,
                shares_machine: config.machine_share.is_some_and(|(_, nodes)| nodes > 1),
            },
            pool: Pool::new(events.clone()),
            prepared: HashSet::new(),
            litter: Vec::new(),
            remove_litter_at: None,
            lodgings: super::lodgings::Lodgings::default(),
            streams: Streams::default(),
            lease: super::heartbeat::Lease::none(),
            scripts: super::scripts::Scripts::default(),
            interconnect: crate::interconnect::Interconnect::default(),
            next_traffic_sample: Some(tokio::time::Instant::now()),
            unkillable: Vec::new(),
            doubts: super::doubt::Doubts::default(),
            is_welcome: false,
            networks,
            spool_trouble: None,
            config,
            machine,
            spool,
            ledger,
            cgroups,
            uplink,
            events,
        };
        node.begin_ledger()?;
        node.remove_stray_cgroups();
        let mut alive = HashSet::new();
        for (id, status, control) in supervisors {
            node.pool.adopt(id, Pid::from_raw(status.pid as i32), control)?;
            node.catch_up(id, status);
            alive.insert(id);
        }
        drover_reconcile::take_up(&mut node, |id| alive.contains(&id));
        Ok(node)
    }

    fn catch_up(&mut self, id: SupervisorId, status: Status) {
        self.lease.held.inherit(status.lease);
        if let Some((step, secret)) = status.step {
            self.streams.insert(step, id, secret);
        }
        let unkillable = status.unkillable.map(FromSupervisor::Unkillable);
        let idle = (!status.busy).then_some(FromSupervisor::Idle);
        for message in
            [status.result.map(FromSupervisor::Ended).or(unkillable), idle].into_iter().flatten()
        {
            self.hear(id, message);
        }
    }
}
