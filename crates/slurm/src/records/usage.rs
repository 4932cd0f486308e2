//! What a step's tasks used: the `Max`, `Min` and `Ave` fields of `sacct` and `sstat`.

use drover_model::{NodeName, Step, StepSample, Traffic, Usage};
use serde_json::{Value as Json, json};

use super::account::Account;
use super::traffic::{self, Direction, Measure, PartTraffic};
use super::tres;
use crate::output::{Context, Field, SizeStyle, Unit, Value as V, size};

#[derive(Debug, Default)]
pub struct StepUsage {
    tasks: Vec<TaskUsage>,
    /// Of each node's container, which includes processes that no task waited for.
    parts: Vec<Usage>,
    pub traffic: Vec<PartTraffic>,
    /// Of a running step.
    pub pids: Vec<u32>,
}

#[derive(Debug)]
struct TaskUsage {
    node: NodeName,
    rank: u32,
    usage: Usage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    Cpu,
    Read,
    Written,
    Memory,
    Faults,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Statistic {
    Average,
    Most,
    Least,
    Total,
}

use Metric::{Cpu, Faults, Memory, Read, Written};
use Statistic::{Average, Least, Most, Total};

type Way = (&'static [Metric], Direction);
const INWARD: Way = (&[Cpu, Read, Memory, Faults], traffic::RECEIVED);
const OUTWARD: Way = (&[Written], traffic::SENT);

impl Metric {
    fn of(self, usage: &Usage) -> u64 {
        match self {
            Cpu => usage.user_micros.saturating_add(usage.system_micros),
            Read => usage.read_bytes,
            Written => usage.written_bytes,
            Memory => usage.peak_memory_bytes,
            Faults => usage.major_faults,
        }
    }

    /// Its number and name as a trackable resource.
    fn tres(self) -> (u8, &'static str) {
        match self {
            Cpu => (1, "cpu"),
            Memory => (2, "mem"),
            Read | Written => (6, "fs/disk"),
            Faults => (8, "pages"),
        }
    }

    fn value(self, amount: u64) -> V<'static> {
        match self {
            Cpu => V::Seconds(amount / 1_000_000),
            // Scripts expect memory to end in a unit, which an average of bytes would not.
            Memory => V::Size(amount.div_ceil(1024).saturating_mul(1024), Unit::BYTES),
            Read | Written | Faults => V::Size(amount, Unit::BYTES),
        }
    }
}

impl StepUsage {
    /// Of the parts that have ended.
    pub fn recorded(step: &Step) -> Self {
        let mut usage = Self::default();
        for (node, result) in
            step.parts.iter().filter_map(|part| Some((&part.node, part.result.as_ref()?)))
        {
            let tasks: Vec<_> = result.tasks.iter().map(|task| (task.rank, task.usage)).collect();
            usage.add(node, &tasks, result.usage, &result.traffic);
        }
        let unreported = step.parts.iter().filter(|part| part.result.is_none());
        usage.traffic.extend(unreported.map(|part| PartTraffic {
            node: part.node.clone(),
            first_rank: None,
            traffic: Traffic::default(),
        }));
        usage
    }

    pub fn add_sample(&mut self, sample: &StepSample) {
        self.add(&sample.node, &sample.tasks, sample.usage, &sample.traffic);
        self.pids.extend(sample.processes.iter().map(|process| process.pid));
    }

    fn add(&mut self, node: &NodeName, tasks: &[(u32, Usage)], whole: Usage, traffic: &Traffic) {
        // A lone task answers for everything on its node, its concurrent children included.
        let own = |usage| if tasks.len() == 1 { whole } else { usage };
        let task = |&(rank, usage)| TaskUsage { node: node.clone(), rank, usage: own(usage) };
        self.tasks.extend(tasks.iter().map(task));
        self.parts.push(whole);
        let first_rank = tasks.first().map(|&(rank, _)| rank);
        self.traffic.push(PartTraffic { node: node.clone(), first_rank, traffic: traffic.clone() });
    }

    /// Adds the same step's usage in an earlier run, to that of the tasks and nodes that are known.
    pub fn absorb(&mut self, earlier: &Self) {
        let add = |total: &mut Usage, more: &Usage| {
            total.user_micros = total.user_micros.saturating_add(more.user_micros);
            total.system_micros = total.system_micros.saturating_add(more.system_micros);
            total.read_bytes = total.read_bytes.saturating_add(more.read_bytes);
            total.written_bytes = total.written_bytes.saturating_add(more.written_bytes);
            total.major_faults = total.major_faults.saturating_add(more.major_faults);
            total.peak_memory_bytes = total.peak_memory_bytes.max(more.peak_memory_bytes);
        };
        self.parts.iter_mut().zip(&earlier.parts).for_each(|(total, more)| add(total, more));
        let by_rank: std::collections::HashMap<u32, &Usage> =
            earlier.tasks.iter().map(|task| (task.rank, &task.usage)).collect();
        for task in &mut self.tasks {
            by_rank.get(&task.rank).into_iter().for_each(|more| add(&mut task.usage, more));
        }
    }

    pub fn sum(&self, amount: impl Fn(&Usage) -> u64) -> u64 {
        self.parts.iter().map(amount).fold(0, u64::saturating_add)
    }

    /// None until some task has been measured.
    pub fn statistic(&self, metric: Metric, statistic: Statistic) -> Option<u64> {
        let amounts = self.tasks.iter().map(|task| metric.of(&task.usage));
        match statistic {
            Average => amounts.fold(0, u64::saturating_add).checked_div(self.tasks.len() as u64),
            Most => amounts.max(),
            Least => amounts.min(),
            Total => self.tasks.first().map(|_| self.sum(|usage| metric.of(usage))),
        }
    }

    fn holder(&self, metric: Metric, statistic: Statistic) -> Option<&TaskUsage> {
        let amount = self.statistic(metric, statistic)?;
        self.tasks.iter().find(|task| metric.of(&task.usage) == amount)
    }

    /// Slurm calls what flows in `requested`, and what flows out `consumed`.
    pub fn json(&self) -> [Json; 2] {
        let entry = |metric: Metric, statistic| {
            let ((id, kind), amount) = (metric.tres(), self.statistic(metric, statistic)?);
            let mut entry =
                tres::entry(id, kind, if metric == Cpu { amount / 1000 } else { amount });
            if let (Most | Least, Some(task)) = (statistic, self.holder(metric, statistic)) {
                (entry["task"], entry["node"]) = (task.rank.into(), (*task.node).into());
            }
            Some(entry)
        };
        [INWARD, OUTWARD].map(|(metrics, direction)| {
            let list = |statistic| {
                let own = metrics.iter().filter_map(|&metric| entry(metric, statistic));
                let network = traffic::measures(&self.traffic, direction, statistic);
                own.chain(network.map(|measure| measure.json())).collect::<Json>()
            };
            json!({"max": list(Most), "min": list(Least), "average": list(Average), "total": list(Total)})
        })
    }
}

fn amount(row: &Account, metric: Metric, statistic: Statistic) -> V<'static> {
    row.usage.statistic(metric, statistic).map_or(V::BLANK, |amount| metric.value(amount))
}

fn node(row: &Account, metric: Metric, statistic: Statistic) -> V<'static> {
    row.usage.holder(metric, statistic).map_or(V::BLANK, |task| V::shown(&task.node))
}

fn task(row: &Account, metric: Metric, statistic: Statistic) -> V<'static> {
    V::number_or(row.usage.holder(metric, statistic).map(|task| task.rank), "")
}

/// Disk traffic is given in megabytes unless a unit was chosen.
fn traffic(row: &Account, metric: Metric, statistic: Statistic, context: &Context) -> V<'static> {
    match (amount(row, metric, statistic), context.sizes) {
        (V::Size(bytes, unit), SizeStyle::Exact) => {
            V::shown(size(bytes, unit, SizeStyle::In(Unit::MEGABYTES)))
        }
        (value, _) => value,
    }
}

/// What a field says of a task's metric, and of a node's traffic.
type Aspect = (fn(&Account, Metric, Statistic) -> V<'static>, fn(&Measure) -> V<'static>);
const AMOUNT: Aspect = (amount, |measure| V::Size(measure.bytes, Unit::BYTES));
const NODE: Aspect = (node, |measure| measure.holder.map_or(V::BLANK, |part| V::shown(&part.node)));
const TASK: Aspect =
    (task, |measure| V::number_or(measure.holder.and_then(|part| part.first_rank), ""));

fn listed(
    row: &Account,
    (metrics, direction): Way,
    statistic: Statistic,
    (of_metric, of_traffic): Aspect,
    context: &Context,
) -> V<'static> {
    let own = metrics.iter().map(|&metric| (metric.tres().1, of_metric(row, metric, statistic)));
    let network = traffic::measures(&row.usage.traffic, direction, statistic);
    let values = own.chain(network.map(|measure| (measure.name, of_traffic(&measure))));
    let present = values.filter(|(_, value)| !value.is_absent());
    let mut words: Vec<_> =
        present.map(|(name, value)| format!("{name}={}", value.to_text(context))).collect();
    words.sort();
    V::word(words.join(","))
}

/// For what Drover does not measure: 0 wherever anything was measured.
fn unmeasured(row: &Account) -> V<'static> {
    V::number_or(row.usage.tasks.first().map(|_| 0), "")
}

type F = Field<Account>;

#[rustfmt::skip]
pub const FIELDS: &[F] = &[
    F::sized("AveCPU", 10, |row, _| amount(row, Cpu, Average)),
    F::sized("MinCPU", 10, |row, _| amount(row, Cpu, Least)),
    F::sized("MinCPUNode", 10, |row, _| node(row, Cpu, Least)),
    F::sized("MinCPUTask", 10, |row, _| task(row, Cpu, Least)),
    F::sized("AveRSS", 10, |row, _| amount(row, Memory, Average)),
    F::sized("MaxRSS", 10, |row, _| amount(row, Memory, Most)),
    F::sized("MaxRSSNode", 10, |row, _| node(row, Memory, Most)),
    F::sized("MaxRSSTask", 10, |row, _| task(row, Memory, Most)),
    F::sized("AvePages", 10, |row, _| amount(row, Faults, Average)),
    F::sized("MaxPages", 8, |row, _| amount(row, Faults, Most)),
    F::sized("MaxPagesNode", 12, |row, _| node(row, Faults, Most)),
    F::sized("MaxPagesTask", 14, |row, _| task(row, Faults, Most)),
    F::sized("AveDiskRead", 14, |row, c| traffic(row, Read, Average, c)),
    F::sized("MaxDiskRead", 12, |row, c| traffic(row, Read, Most, c)),
    F::sized("MaxDiskReadNode", 15, |row, _| node(row, Read, Most)),
    F::sized("MaxDiskReadTask", 15, |row, _| task(row, Read, Most)),
    F::sized("AveDiskWrite", 14, |row, c| traffic(row, Written, Average, c)),
    F::sized("MaxDiskWrite", 12, |row, c| traffic(row, Written, Most, c)),
    F::sized("MaxDiskWriteNode", 16, |row, _| node(row, Written, Most)),
    F::sized("MaxDiskWriteTask", 16, |row, _| task(row, Written, Most)),
    F::sized("TRESUsageInAve", 14, |row, c| listed(row, INWARD, Average, AMOUNT, c)),
    F::sized("TRESUsageInMax", 14, |row, c| listed(row, INWARD, Most, AMOUNT, c)),
    F::sized("TRESUsageInMaxNode", 18, |row, c| listed(row, INWARD, Most, NODE, c)),
    F::sized("TRESUsageInMaxTask", 18, |row, c| listed(row, INWARD, Most, TASK, c)),
    F::sized("TRESUsageInMin", 14, |row, c| listed(row, INWARD, Least, AMOUNT, c)),
    F::sized("TRESUsageInMinNode", 18, |row, c| listed(row, INWARD, Least, NODE, c)),
    F::sized("TRESUsageInMinTask", 18, |row, c| listed(row, INWARD, Least, TASK, c)),
    F::sized("TRESUsageInTot", 14, |row, c| listed(row, INWARD, Total, AMOUNT, c)),
    F::sized("TRESUsageOutAve", 15, |row, c| listed(row, OUTWARD, Average, AMOUNT, c)),
    F::sized("TRESUsageOutMax", 15, |row, c| listed(row, OUTWARD, Most, AMOUNT, c)),
    F::sized("TRESUsageOutMaxNode", 19, |row, c| listed(row, OUTWARD, Most, NODE, c)),
    F::sized("TRESUsageOutMaxTask", 19, |row, c| listed(row, OUTWARD, Most, TASK, c)),
    F::sized("TRESUsageOutMin", 15, |row, c| listed(row, OUTWARD, Least, AMOUNT, c)),
    F::sized("TRESUsageOutMinNode", 19, |row, c| listed(row, OUTWARD, Least, NODE, c)),
    F::sized("TRESUsageOutMinTask", 19, |row, c| listed(row, OUTWARD, Least, TASK, c)),
    F::sized("TRESUsageOutTot", 15, |row, c| listed(row, OUTWARD, Total, AMOUNT, c)),
    F::sized("AveCPUFreq", 10, |row, _| unmeasured(row)),
    F::sized("AveVMSize", 10, |row, _| unmeasured(row)),
    F::sized("MaxVMSize", 10, |row, _| unmeasured(row)),
    F::sized("MaxVMSizeNode", 14, |row, _| row.usage.tasks.first().map_or(V::BLANK, |task| V::word(&*task.node))),
    F::sized("MaxVMSizeTask", 14, |row, _| V::number_or(row.usage.tasks.first().map(|task| task.rank), "")),
    F::sized("ConsumedEnergy", 14, |_, _| V::Number(0)),
    F::sized("ConsumedEnergyRaw", 17, |_, _| V::Number(0)),
    F::sized("ReqCPUFreq", 10, |_, _| V::word("Unknown")),
    F::sized("ReqCPUFreqGov", 13, |_, _| V::word("Unknown")),
    F::sized("ReqCPUFreqMax", 13, |_, _| V::word("Unknown")),
    F::sized("ReqCPUFreqMin", 13, |_, _| V::word("Unknown")),
];
