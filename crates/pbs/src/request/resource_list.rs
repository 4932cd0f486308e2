//! `-l`: the list of resources, and what its entries other than chunks mean.

use drover_model::units::{Invalid, is_digits};
use drover_model::{Bytes, Licence, Memory, PbsRequest, Resources, TimeLimit};
use drover_slurm::report;
use drover_slurm::values::count;

use super::chunks::{self, Chunk};
use super::placement::{self, Arrangement, Place};
use crate::values;

/// Each of these gives the number of chunks, so a job has only one of them.
const SHAPES: [&str; 3] = ["select", "nodes", "procs"];
const OTHERS: [&str; 16] = [
    "place",
    "ncpus",
    "mpiprocs",
    "ompthreads",
    "ngpus",
    "gpus",
    "gpu_type",
    "file",
    "arch",
    "mem",
    "pmem",
    "vmem",
    "pvmem",
    "host",
    "feature",
    "naccesspolicy",
];

#[derive(Default, Clone)]
pub struct ResourceList {
    /// Those that decide where the job runs. A name occurs once.
    entries: Vec<(String, String)>,
    /// How many of the entries, at the start, came from a source that later ones override.
    earlier: usize,
    pub walltime: Option<TimeLimit>,
    pub qos: Option<Bytes>,
    pub licences: Option<Vec<Licence>>,
    pub reservation: Option<String>,
}

impl ResourceList {
    pub fn of(request: &PbsRequest) -> Self {
        let entries = request.resource_list.clone();
        Self { earlier: entries.len(), entries, ..Self::default() }
    }

    pub fn changes_shape(&self) -> bool {
        !self.entries.is_empty()
    }

    /// From here on, `select`, `nodes` and `procs` replace one another.
    pub fn begin_overriding(&mut self) {
        self.earlier = self.entries.len();
    }

    pub fn override_with(&mut self, later: &Self) {
        later.entries.iter().for_each(|(name, value)| self.set(name, value));
    }

    pub fn add(&mut self, list: &str) -> Result<(), Invalid> {
        for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (name, value) = entry.split_once('=').unwrap_or((entry, ""));
            let (name, value) = (name.trim().to_ascii_lowercase(), value.trim());
            match name.as_str() {
                "walltime" => {
                    let seconds =
                        values::seconds(value).map_err(|why| format!("walltime: {why}"))?;
                    let limit =
                        Some(seconds).filter(|&seconds| seconds > 0).map(TimeLimit::Seconds);
                    self.walltime = Some(limit.ok_or("walltime must be a second at least")?);
                }
                "qos" | "software" | "advres" if value.is_empty() => {
                    return Err(format!("{name} needs a value").into());
                }
                "qos" => self.qos = Some(value.into()),
                "software" => self.licences = Some(licences(value)?),
                "advres" => self.reservation = Some(value.to_owned()),
                "cput" | "pcput" => {
                    values::seconds(value).map_err(|why| format!("{name}: {why}"))?;
                    report::warning(format!(
                        "-l {name} has no effect here: only walltime is limited"
                    ));
                }
                name if !SHAPES.contains(&name) && !OTHERS.contains(&name) => {
                    return Err(unknown(name));
                }
                name if value.is_empty() => return Err(format!("{name} needs a value").into()),
                name => {
                    // Checked alone at once, while the message can still give the script's line.
                    let entries = vec![(name.to_owned(), value.to_owned())];
                    Self { entries, ..Self::default() }.chunks()?;
                    if name.ends_with("mem") && is_digits(value) && (2..7).contains(&value.len()) {
                        report::warning(format!("{entry} is bytes; write {value}mb for megabytes"));
                    }
                    if name == "nodes" && value.to_ascii_lowercase().contains(":exclusive") {
                        report::warning(
                            "a GPU's mode is left as it is; no other job shares the GPU",
                        );
                    }
                    self.set(name, value);
                }
            }
        }
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: &str) {
        let is_shape = SHAPES.contains(&name);
        for position in (0..self.entries.len()).rev() {
            let (known, is_earlier) = (self.entries[position].0.as_str(), position < self.earlier);
            if known == name || is_shape && is_earlier && SHAPES.contains(&known) {
                self.entries.remove(position);
                self.earlier -= usize::from(is_earlier);
            }
        }
        self.entries.push((name.to_owned(), value.to_owned()));
    }

    fn get<T>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        let value = self.entries.iter().find(|(known, _)| known == name).map(|(_, value)| value);
        value.map(|value| parse(value).map_err(|why| format!("{name}: {why}").into())).transpose()
    }

    fn has(&self, name: &str) -> bool {
        self.entries.iter().any(|(known, _)| known == name)
    }

    pub fn resolve(&self) -> Result<(Resources, PbsRequest), Invalid> {
        let (chunks, place) = self.chunks()?;
        let (mut resources, slots_per_task) =
            placement::resources(&chunks, place).map_err(|why| {
                let asked = self.entries.iter().map(|(name, value)| format!("{name}={value}"));
                format!("cannot place {} as written: {why}", asked.collect::<Vec<_>>().join(","))
            })?;
        // A job has one size. Virtual memory is not limited, and stands in where no other is given.
        let in_chunks = |(name, value): &(String, String)| {
            SHAPES.contains(&name.as_str()) && value.to_ascii_lowercase().contains("mem=")
        };
        let is_given =
            |name: &&str| self.has(name) || *name == "mem" && self.entries.iter().any(in_chunks);
        let mut given = ["mem", "pmem", "vmem", "pvmem"].into_iter().filter(is_given);
        if let Some(first) = given.next() {
            given.for_each(|name| {
                report::warning(format!("-l {name} has no effect here: {first} is the job's limit"))
            });
        }
        if let (None, Some(megabytes @ 1..)) = (resources.memory, self.size(["pmem", "pvmem"])?) {
            resources.memory = Some(Memory::PerCpu(megabytes));
        }
        resources.tmp_disk_mb = self.get("file", values::megabytes)?;
        let threads = |chunk: &Chunk| chunk.ompthreads;
        if chunks.windows(2).any(|pair| threads(&pair[0]) != threads(&pair[1])) {
            report::warning("the chunks differ in ompthreads; the first one's holds on every node");
        }
        let first = chunks.first().filter(|_| !self.has("nodes") && !self.has("procs"));
        let request = PbsRequest {
            resource_list: self.entries.clone(),
            slots_per_task,
            ncpus: first
                .filter(|_| self.has("select") || self.has("ncpus"))
                .map(|first| first.ncpus),
            ompthreads: chunks.first().and_then(|first| first.ompthreads),
        };
        Ok((resources, request))
    }

    fn size(&self, [real, virtual_]: [&str; 2]) -> Result<Option<u64>, Invalid> {
        let stand_in = self.get(virtual_, values::megabytes)?;
        let stand_in = stand_in.filter(|_| !self.has("mem") && !self.has("pmem"));
        Ok(self.get(real, values::megabytes)?.or(stand_in))
    }

    /// The chunks, with the amounts that were given for the whole job shared among them.
    fn chunks(&self) -> Result<(Vec<Chunk>, Place), Invalid> {
        if let [first, second, ..] =
            SHAPES.into_iter().filter(|n| self.has(n)).collect::<Vec<_>>()[..]
        {
            return Err(format!("{first} cannot be used with {second}; keep one").into());
        }
        let singles = |text: &str| Ok(vec![Chunk { count: count(text)?, ..Chunk::default() }]);
        let described = self.get("select", chunks::select)?.or(self.get("nodes", chunks::nodes)?);
        let mut chunks =
            described.or(self.get("procs", singles)?).unwrap_or_else(|| vec![Chunk::default()]);
        let usual = if self.has("nodes") { Arrangement::Listed } else { Arrangement::Free };
        let usual = Place { arrangement: usual, exclusive: None };
        let mut place = self.get("place", |text| usual.changed_by(text))?.unwrap_or(usual);
        place.exclusive =
            self.get("naccesspolicy", placement::access)?.flatten().or(place.exclusive);
        self.size(["pmem", "pvmem"])?;
        self.get("file", values::megabytes)?;
        self.get("arch", chunks::architecture)?;

        let number = chunks::total(&chunks, |_| 1);
        let cpus = chunks::total(&chunks, |chunk| chunk.ncpus.into());
        let whole_job = |name: &str, have: u64, given: bool| -> Result<Option<u32>, Invalid> {
            let Some(amount) = self.get(name, chunks::amount)? else { return Ok(None) };
            if u64::from(amount) == have {
                return Ok(None);
            } else if given || !u64::from(amount).is_multiple_of(number) {
                return Err(format!(
                    "{name}={amount} is for the whole job, and does not suit its {number} chunk(s); \
                     give it within select or nodes"
                )
                .into());
            }
            Ok(Some((u64::from(amount) / number).try_into()?))
        };
        self.get("ncpus", count)?;
        let ncpus = whole_job("ncpus", cpus, cpus > number)?;
        let slots = chunks::total(&chunks, |chunk| chunk.slots.into());
        let slots = whole_job("mpiprocs", slots, slots > number)?;
        let gpus = chunks::total(&chunks, |chunk| chunk.gpus.into());
        let gpus = whole_job("ngpus", gpus, gpus > 0)?.or(whole_job("gpus", gpus, gpus > 0)?);
        let memory = self.size(["mem", "vmem"])?.filter(|&megabytes| megabytes > 0);
        if self.has("mem") && chunks.iter().any(|chunk| chunk.memory_mb.is_some()) {
            return Err("mem is given both for the job and for its chunks; keep one".into());
        }
        let threads = self.get("ompthreads", count)?;
        let host = self.get("host", |name| Ok(name.into()))?;
        let gpu_kind = self.get("gpu_type", chunks::gpu_kind)?;
        let features = self.get("feature", chunks::features)?.unwrap_or_default();
        for chunk in &mut chunks {
            let part = |whole: u64| whole.saturating_mul(chunk.ncpus.into()).div_ceil(cpus);
            chunk.memory_mb = chunk.memory_mb.or(memory.map(part));
            chunk.ncpus = ncpus.unwrap_or(chunk.ncpus);
            chunk.slots = slots.unwrap_or(chunk.slots).max(1);
            chunk.gpus = gpus.unwrap_or(chunk.gpus);
            chunk.gpu_kind = chunk.gpu_kind.take().or(gpu_kind.clone());
            chunk.ompthreads = chunk.ompthreads.or(threads);
            chunk.host = chunk.host.take().or(host.clone());
            chunk.features.extend(features.iter().cloned());
        }
        Ok((chunks, place))
    }
}

/// Moab's `matlab+2%ansys`, where a count may also follow a colon.
fn licences(text: &str) -> Result<Vec<Licence>, Invalid> {
    let list = text.replace('+', ":").replace('%', ",");
    Licence::parse_list(&list).map_err(|why| format!("software: {why}").into())
}

pub fn unknown(name: &str) -> Invalid {
    format!("Unknown resource: {name}; remove it, or ask for nodes that have a feature").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(resources: &Resources) -> u32 {
        let per_task = resources.cpus_per_task.unwrap_or(1);
        match (resources.nodes, resources.min_cpus_per_node) {
            (Some(nodes), Some(cpus)) => nodes.min * cpus,
            _ => resources.tasks.unwrap() * per_task,
        }
    }

    #[test]
    fn any_two_chunks_get_exactly_their_cpus_and_slots_or_are_refused_by_name() {
        let mut chunks = Vec::new();
        for (count, ncpus, slots) in
            [(1, 1, 1), (3, 1, 1), (2, 4, 2), (1, 4, 4), (2, 3, 2), (1, 2, 3)]
        {
            for more in ["", ":host=n1", ":host=n2", ":mem=1gb"] {
                let text = format!("{count}:ncpus={ncpus}:mpiprocs={slots}{more}");
                chunks.push((text, count * ncpus, count * slots));
            }
        }
        let mut placed = 0;
        for (first, second) in chunks.iter().flat_map(|a| chunks.iter().map(move |b| (a, b))) {
            for place in ["free", "pack", "scatter"] {
                let text = format!("select={}+{},place={place}", first.0, second.0);
                let mut list = ResourceList::default();
                list.add(&text).unwrap();
                match list.resolve() {
                    Err(why) => assert!(why.to_string().contains(&text), "{why}"),
                    Ok((resources, pbs)) => {
                        let on_nodes = resources.nodes.zip(resources.tasks_per_node);
                        let tasks =
                            resources.tasks.or(on_nodes.map(|(nodes, each)| nodes.min * each));
                        assert_eq!(cpus(&resources), first.1 + second.1, "{text}");
                        assert_eq!(
                            tasks.unwrap() * pbs.slots_per_task,
                            first.2 + second.2,
                            "{text}"
                        );
                        placed += 1;
                    }
                }
            }
        }
        assert!(placed > chunks.len().pow(2) / 2, "{placed}");
    }
}
