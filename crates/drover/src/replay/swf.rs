//! Reading the Standard Workload Format: a line of numbers for each job, and comments after `;`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use drover_model::Escaped;
use flate2::bufread::MultiGzDecoder;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const LINE_BYTES: u64 = 64 << 10;
const MOST_LINES: u64 = 20_000_000;
/// A century, in seconds.
const LARGEST_NUMBER: f64 = 3.2e9;
/// The fields up to the requested time; the user is the twelfth, and optional.
const FIELDS_NEEDED: usize = 9;

pub struct Log {
    pub processors: u32,
    /// In order of submission. Never empty.
    pub jobs: Vec<LoggedJob>,
    /// With no run time or size, or wider than the machine.
    pub skipped: u64,
}

/// Times are in seconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LoggedJob {
    pub submitted: u64,
    /// No longer than `limit`.
    pub run: u64,
    pub limit: u64,
    pub processors: u32,
    pub user: u32,
}

pub fn read(path: &Path, processors: Option<u32>) -> anyhow::Result<Log> {
    let mut file = BufReader::new(File::open(path)?);
    match file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        true => parse(BufReader::new(MultiGzDecoder::new(file)), processors),
        false => parse(file, processors),
    }
}

pub fn parse(mut source: impl BufRead, processors: Option<u32>) -> anyhow::Result<Log> {
    let (mut jobs, mut skipped, mut line) = (Vec::new(), 0, Vec::new());
    let (mut max_procs, mut max_nodes) = (None, None);
    for number in 1.. {
        line.clear();
        let length = source.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line)?;
        if length == 0 {
            break;
        }
        ensure!(
            !line.trim_ascii().contains(&b'\r'),
            "its lines end with carriage returns alone; save it with line feeds"
        );
        ensure!((length as u64) < LINE_BYTES, "line {number} is longer than any in such a log");
        ensure!(number <= MOST_LINES, "it has more than {MOST_LINES} lines; replay a part of it");
        let text = String::from_utf8_lossy(line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line));
        let (fields, comment) = text.split_once(';').unwrap_or((&text, ""));
        max_procs = max_procs.or_else(|| header(comment, "MaxProcs"));
        max_nodes = max_nodes.or_else(|| header(comment, "MaxNodes"));
        if !fields.trim().is_empty() {
            match job(fields).with_context(|| format!("line {number}"))? {
                Some(job) => jobs.push(job),
                None => skipped += 1,
            }
        }
    }
    let widest = jobs.iter().map(|job| job.processors).max();
    // A header that counts nodes says little of the processors if some job has more.
    let processors = processors.or(max_procs).or(max_nodes.max(widest)).unwrap_or(0);
    skipped += jobs.extract_if(.., |job| job.processors > processors).count() as u64;
    ensure!(!jobs.is_empty(), "it has no job with a run time that fits on {processors} processors");
    // As a partition's default would, this tells the scheduler nothing about any one job.
    let longest = jobs.iter().map(|job| job.run.max(job.limit)).max().unwrap_or(0);
    jobs.iter_mut().filter(|job| job.limit == 0).for_each(|job| job.limit = longest);
    jobs.sort_by_key(|job| job.submitted);
    Ok(Log { processors, jobs, skipped })
}

fn header(comment: &str, key: &str) -> Option<u32> {
    let (_, value) =
        comment.split_once(':').filter(|(own, _)| own.trim().eq_ignore_ascii_case(key))?;
    value.split_whitespace().next()?.parse().ok().filter(|&count| count > 0)
}

/// A limit of 0 is one that the log does not give.
fn job(line: &str) -> anyhow::Result<Option<LoggedJob>> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    ensure!(fields.len() >= FIELDS_NEEDED, "it has {} fields, and the format has 18", fields.len());
    // Numbered from 1, as the format's definition has them. -1 is unknown.
    let field = |number: usize| match fields.get(number - 1).map(|text| (text, text.parse::<f64>()))
    {
        None => Ok(-1),
        Some((_, Ok(value))) if value.abs() <= LARGEST_NUMBER => Ok(value.round() as i64),
        Some((text, _)) => {
            bail!("field {number} is {}, not a usable number", Escaped(text.as_bytes()))
        }
    };
    let (submitted, run, limit) = (field(2)?, field(4)?, field(9)?.max(0));
    let processors = Some(field(8)?).filter(|&asked| asked > 0).unwrap_or(field(5)?);
    let user = field(12)?.max(0) as u32;
    Ok((submitted >= 0 && run > 0 && processors > 0).then(|| LoggedJob {
        submitted: submitted as u64,
        run: if limit > 0 { run.min(limit) } else { run } as u64,
        limit: limit as u64,
        processors: processors as u32,
        user,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_gives_the_same_jobs_however_it_was_saved() {
        let clean = "; MaxProcs: 8\n1 5 0 90 2 -1 -1 4 60 -1 1 7\n2 0 0 30 2 -1 -1 -1 -1\n3 9 0 0 1 -1 -1 1 60\n4 9 0 9 9 -1 -1 9 60\n";
        let untidy = format!(
            "\u{feff}{}",
            clean
                .replace('\n', " \r\n\r\n")
                .replace(' ', "\t ")
                .replace("90", "90.00")
                .to_lowercase()
        );
        for text in [clean, &untidy] {
            let log = parse(text.as_bytes(), None).unwrap();
            let first = LoggedJob { submitted: 0, run: 30, limit: 60, processors: 2, user: 0 };
            let second = LoggedJob { submitted: 5, run: 60, limit: 60, processors: 4, user: 7 };
            assert_eq!((log.processors, log.skipped, log.jobs), (8, 2, vec![first, second]));
        }
    }

    #[test]
    fn a_bad_line_is_named() {
        let problem = |text: &str| format!("{:#}", parse(text.as_bytes(), None).err().unwrap());
        assert_eq!(problem(";\n1 2 3"), "line 2: it has 3 fields, and the format has 18");
        assert!(problem("1 NaN 0 1 1 1 1 1 1").contains("field 2 is NaN"));
        assert!(problem(&"9".repeat(100_000)).contains("line 1 is longer"));
        assert!(problem("; a\r; b\r").contains("carriage returns"));
        assert!(problem("").contains("no job"));
    }
}
