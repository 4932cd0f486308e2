//! The GPUs that a `[[nodes]]` table declares.

use drover_model::limits::CPUS_PER_NODE;
use drover_model::{Gpu, IndexSet, hostlist};
use serde::Deserialize;
use toml::Spanned;

use crate::values::Gpus;
use crate::{Mistake, mistake};

/// One entry for each GPU.
#[derive(Deserialize)]
#[serde(untagged, expecting = "text in quotes, or a list with one such text for each GPU")]
pub enum ForEachGpu {
    Together(String),
    Each(Vec<String>),
}

pub fn declared(
    gpus: Option<Gpus>,
    devices: Option<Spanned<ForEachGpu>>,
    cpus: Option<Spanned<ForEachGpu>>,
) -> Result<Option<Vec<Gpu>>, Mistake> {
    let Some(Gpus(mut gpus)) = gpus else {
        return match devices.or(cpus) {
            Some(orphan) => Err(mistake(&orphan, "add gpus = \"TYPE:COUNT\" to this table")),
            None => Ok(None),
        };
    };
    let count = gpus.len();
    if let Some(devices) = &devices {
        let files =
            each_gpus_files(devices.get_ref(), count).map_err(|why| mistake(devices, why))?;
        gpus.iter_mut().zip(files).for_each(|(gpu, files)| gpu.devices = files);
    }
    if let Some(cpus) = &cpus {
        let near = each_gpus_cpus(cpus.get_ref(), count).map_err(|why| mistake(cpus, why))?;
        gpus.iter_mut().zip(near).for_each(|(gpu, near)| gpu.near = near);
    }
    Ok(Some(gpus))
}

fn each_gpus_files(given: &ForEachGpu, count: usize) -> Result<Vec<Vec<String>>, String> {
    let expand = |list: &String| -> Result<Vec<String>, String> {
        let paths = hostlist::expand(list).map_err(|error| error.to_string())?;
        match (1..=count.max(8)).contains(&paths.len())
            && paths.iter().all(|path| path.starts_with('/'))
        {
            true => Ok(paths.iter().map(ToString::to_string).collect()),
            false => Err("name each GPU's device by its absolute path, as in \"/dev/nvidia[0-3]\""
                .to_owned()),
        }
    };
    let files: Vec<Vec<String>> = match given {
        ForEachGpu::Together(list) => expand(list)?.into_iter().map(|path| vec![path]).collect(),
        ForEachGpu::Each(lists) => {
            lists.iter().take(count + 1).map(expand).collect::<Result<_, _>>()?
        }
    };
    let all = files.concat();
    match (0..all.len()).find(|&place| all[..place].contains(&all[place])) {
        Some(place) => Err(format!("{} is named twice; a device belongs to one GPU", all[place])),
        None if files.len() != count => Err(format!("name a device for each of the {count} GPUs")),
        None => Ok(files),
    }
}

fn each_gpus_cpus(given: &ForEachGpu, count: usize) -> Result<Vec<IndexSet>, String> {
    let lists = match given {
        ForEachGpu::Together(list) => vec![list; count],
        ForEachGpu::Each(lists) if lists.len() == count => lists.iter().collect(),
        ForEachGpu::Each(_) => {
            return Err(format!("give a list of CPUs for each of the {count} GPUs"));
        }
    };
    let read = |list: &String| {
        let cpus = list.parse::<IndexSet>().ok().filter(|cpus| cpus.last() < Some(CPUS_PER_NODE));
        cpus.ok_or_else(|| format!("{list:?} is not a list of CPUs, such as \"0-15\""))
    };
    lists.into_iter().map(read).collect()
}
