//! A node's state in Slurm's terms: a base state and flags.

use drover_model::{NodeStatus, OutageKind};

/// In the order in which `sinfo` sorts them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Base {
    Down,
    Idle,
    Allocated,
    Mixed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NodeState {
    pub base: Base,
    pub drain: bool,
    pub completing: bool,
    pub silent: bool,
    pub reserved: bool,
    pub maintenance: bool,
}

/// Slurm's states that no node here is ever in.
const NEVER_ENTERED: &str = "blocked cloud dynamic_future dynamic_norm error fail failg failing futr future \
    inval invalid_reg npc perfctrs planned plnd pow_dn pow_up power_down power_up \
    powered_down powering_down powering_up reboot reboot^ reboot_issued reboot_requested unk unknown";

impl NodeState {
    pub fn of(status: &NodeStatus) -> Self {
        let outage = status.node.outage.as_ref().map(|outage| outage.kind);
        let base = match status.allocated_cpus {
            _ if outage == Some(OutageKind::Down) => Base::Down,
            0 => Base::Idle,
            used if used >= status.node.facts.topology.cpus() => Base::Allocated,
            _ => Base::Mixed,
        };
        Self {
            base,
            drain: outage == Some(OutageKind::Drain),
            completing: status.completing,
            silent: !status.responding,
            reserved: status.reservation.is_some(),
            maintenance: status.in_maintenance,
        }
    }

    pub fn is_busy(self) -> bool {
        matches!(self.base, Base::Allocated | Base::Mixed)
            || (self.completing && self.base != Base::Down)
    }

    pub fn is_out(self) -> bool {
        self.drain || self.base == Base::Down
    }

    /// Flags outweigh the base state.
    pub fn rank(self) -> i128 {
        let flags = [self.maintenance, self.silent, self.completing, self.drain, self.reserved];
        flags.into_iter().fold(0, |rank, flag| rank * 2 + i128::from(flag)) * 4 + self.base as i128
    }

    /// The long and the short name, each with `$` if the node is otherwise occupied during
    /// maintenance, or else with `*` if it does not respond.
    pub fn names(self) -> [String; 2] {
        let is_only_in_maintenance = self.maintenance && self.base == Base::Idle && !self.drain;
        let names = match self.base {
            _ if is_only_in_maintenance => ["maint", "maint"],
            Base::Down => ["down", "down"],
            _ if self.drain && self.is_busy() => ["draining", "drng"],
            _ if self.drain => ["drained", "drain"],
            _ if self.completing => ["completing", "comp"],
            Base::Idle if self.reserved && !self.silent => ["reserved", "resv"],
            Base::Idle => ["idle", "idle"],
            Base::Allocated => ["allocated", "alloc"],
            Base::Mixed => ["mixed", "mix"],
        };
        let mark = match (self.maintenance && !is_only_in_maintenance, self.silent) {
            (true, _) => "$",
            (false, true) => "*",
            (false, false) => "",
        };
        names.map(|name| [name, mark].concat())
    }

    /// `MIXED+DRAIN`.
    pub fn with_flags(self) -> String {
        let base = match self.base {
            Base::Down => "DOWN",
            Base::Idle => "IDLE",
            Base::Allocated => "ALLOCATED",
            Base::Mixed => "MIXED",
        };
        let flags = [
            (self.completing, "+COMPLETING"),
            (self.drain, "+DRAIN"),
            (self.maintenance, "+MAINTENANCE"),
            (self.reserved, "+RESERVED"),
            (self.silent, "+NOT_RESPONDING"),
        ];
        flags
            .into_iter()
            .filter(|(set, _)| *set)
            .fold(base.to_owned(), |text, (_, flag)| text + flag)
    }

    /// The test for a state as `sinfo --states` names it.
    pub fn test_for(name: &str) -> Option<fn(Self) -> bool> {
        Some(match name.to_ascii_lowercase().as_str() {
            "all" => |_| true,
            "alloc" | "allocated" => |state| matches!(state.base, Base::Allocated | Base::Mixed),
            "comp" | "completing" => |state| state.completing,
            "down" => |state| state.base == Base::Down,
            "drain" => |state| state.drain,
            "drained" => |state| state.drain && !state.is_busy(),
            "drng" | "draining" => |state| state.drain && state.is_busy(),
            "idle" => |state| state.base == Base::Idle,
            "maint" | "maintenance" => |state| state.maintenance,
            "resv" | "reserved" => |state| state.reserved,
            "mix" | "mixed" => |state| state.base == Base::Mixed,
            "no_respond" | "not_responding" => |state| state.silent,
            name if NEVER_ENTERED.split(' ').any(|known| known == name) => |_| false,
            _ => return None,
        })
    }
}
