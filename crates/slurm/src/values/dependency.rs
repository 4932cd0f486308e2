//! `--dependency`: `afterok:1:2,afterany:3`, or alternatives joined by `?`.

use drover_model::{Condition, Dependency, DependencyEvent};

use super::{Invalid, duration};

/// An empty text or `0` is no dependency.
pub fn parse(text: &str) -> Result<Dependency, Invalid> {
    let text = text.trim();
    let mut dependency = Dependency { any: text.contains('?'), conditions: Vec::new() };
    if text.is_empty() || text == "0" {
        return Ok(dependency);
    } else if dependency.any && text.contains(',') {
        return Err("join conditions with commas (all) or with ? (any), not both".into());
    }
    let mut previous = DependencyEvent::Ended;
    for term in text.split([',', '?']).map(str::trim).filter(|term| !term.is_empty()) {
        if without_state(term).eq_ignore_ascii_case("singleton") {
            dependency.conditions.push(Condition::Singleton);
            continue;
        }
        // Bare ids go on with the kind before them, and at the start mean afterany.
        let jobs = match term.split_once(':') {
            _ if term.starts_with(|first: char| first.is_ascii_digit()) => term,
            Some((kind, jobs)) => {
                previous = event(kind)?;
                jobs
            }
            None => {
                return Err(format!("{term} names no job; write afterok:JOB or the like").into());
            }
        };
        for job in jobs.split(':') {
            dependency.conditions.push(condition(job.trim(), previous)?);
        }
    }
    Ok(dependency)
}

fn event(kind: &str) -> Result<DependencyEvent, Invalid> {
    Ok(match kind.trim().to_ascii_lowercase().as_str() {
        "after" => DependencyEvent::Started { delay: 0 },
        // With no burst buffers, a job's copying is over when the job is.
        "afterany" | "afterburstbuffer" => DependencyEvent::Ended,
        "afterok" => DependencyEvent::Succeeded,
        "afternotok" => DependencyEvent::Failed,
        "aftercorr" => DependencyEvent::CorrespondingSucceeded,
        _ => {
            let kinds = "after, afterany, afterok, afternotok, aftercorr or singleton";
            return Err(format!("{kind} is not a kind of dependency; write {kinds}").into());
        }
    })
}

/// squeue prints `afterok:12(unfulfilled)`, and people paste that back.
fn without_state(text: &str) -> &str {
    text.split_once('(').map_or(text, |(condition, _)| condition)
}

fn condition(text: &str, event: DependencyEvent) -> Result<Condition, Invalid> {
    let text = without_state(text);
    let (job, event) = match (text.split_once('+'), event) {
        (None, _) => (text, event),
        (Some((job, delay)), DependencyEvent::Started { .. }) => {
            (job, DependencyEvent::Started { delay: duration::seconds(delay)? })
        }
        (Some(_), _) => return Err("only `after` takes a delay".into()),
    };
    Ok(Condition::On { job: job.parse()?, event })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_job_becomes_a_condition() {
        let on = |job: &str, event| Condition::On { job: job.parse().unwrap(), event };
        let expected = [
            on("1", DependencyEvent::Succeeded),
            on("2_3", DependencyEvent::Succeeded),
            on("4", DependencyEvent::Succeeded),
            on("5", DependencyEvent::Started { delay: 120 }),
            Condition::Singleton,
        ];
        assert_eq!(parse("afterok:1:2_3,4,AFTER:5+2,singleton").unwrap().conditions, expected);
        assert_eq!(parse("singleton(unfulfilled)").unwrap().conditions, [Condition::Singleton]);
        assert!(parse("afterok:1?afternotok:2").unwrap().any);
        for bad in ["afterok", "afterok:", "later:1", "afterok:1+2", "after:1,after:2?after:3"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
