//! Whether the cluster has the licences that a job asks for. Sharing them out is the scheduler's work.

use drover_model::{Escaped, Job, Licence, Refusal, RefusalKind};

use crate::Cluster;

impl Cluster {
    /// Leaves each licence listed once, in the configuration's order and spelling.
    pub(crate) fn admit_licences(&self, job: &mut Job) -> Result<(), Refusal> {
        if job.spec.licences.is_empty() {
            return Ok(());
        }
        let totals = &self.settings.licences;
        let mut wanted = vec![0u32; totals.len()];
        for Licence { name, count } in &job.spec.licences {
            let place = totals.iter().position(|total| total.is_named(name)).ok_or_else(|| {
                RefusalKind::InvalidLicence.because(format!(
                    "there is no licence {}; `scontrol show licenses` lists those that are configured",
                    Escaped(name.as_bytes())
                ))
            })?;
            let total = &totals[place];
            let sum = wanted[place].checked_add(*count).filter(|&sum| sum <= total.count);
            wanted[place] = sum.ok_or_else(|| {
                RefusalKind::InvalidLicence.because(format!(
                    "the cluster has only {} of licence {}; ask for fewer",
                    total.count, total.name
                ))
            })?;
        }
        let needed = totals.iter().zip(wanted).filter(|&(_, count)| count > 0);
        job.spec.make_mut().licences =
            needed.map(|(total, count)| Licence { name: total.name.clone(), count }).collect();
        Ok(())
    }
}
