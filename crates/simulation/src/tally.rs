//! How often each mechanism was reached, without which a pass would say nothing.

macro_rules! mechanisms {
    ($($name:ident),* $(,)?) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Mechanism { $($name),* }

        impl Mechanism {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

mechanisms! {
    JobCompleted, JobCancelled, JobTimedOut, JobRequeued, JobSuspended, JobPreempted,
    PreemptedJobResumed, PreemptedJobSaved, ArrayTaskStarted, DependentJobStarted, StepStarted,
    StepOnSeveralNodes, JobTableLoaded, StepTableLoaded, StepLackedWindow, SavedByCriu, SavedItself,
    SaveFailed, Restored, RestoreFailed, RetryAnsweredFromReceipt, ReceiptsDropped,
    CrashBeforeCommit, CrashAfterCommit, CommitFailed, ControllerStopped, ControllerPaused, Failover,
    AgentFollowedNewLeader, CallWentAhead, OrderOfDeposedLeaderObeyed,
    AgentCrashed, AgentCrashedInMidTurn, AgentPaused, SupervisorAdopted,
    SupervisorKilled, LaunchFailed, MachineCrashed, MessageLost, MessageLate, MessageRepeated,
    Partition, ClockJumpedAhead, ClockJumpedBack, LeaseChanged, FrozenJobThawed, NodeGivenUp,
    StaleRunKilled, TableFailedToLoad, DrainedForFullSpool,
}

pub struct Tally([u64; Mechanism::ALL.len()]);

impl Default for Tally {
    fn default() -> Self {
        Self([0; Mechanism::ALL.len()])
    }
}

impl Tally {
    pub fn of(&self, mechanism: Mechanism) -> u64 {
        self.0[mechanism as usize]
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }

    pub(crate) fn note(&mut self, mechanism: Mechanism) {
        self.0[mechanism as usize] += 1;
    }

    pub(crate) fn note_if(&mut self, was_reached: bool, mechanism: Mechanism) {
        self.0[mechanism as usize] += u64::from(was_reached);
    }
}
