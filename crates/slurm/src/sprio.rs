//! `sprio`: what each waiting job's priority is made of.

use std::ffi::OsString;
use std::io::Write;

use drover_client::Client;
use drover_model::{JobFilter, JobPriority, Points};

use crate::failure::Failure;
use crate::options::{Grammar, Opt, Section};
use crate::output::{self, Columns, Context, DurationStyle, Field, Order, Table, Value as V};
use crate::selection::{Clusters, Target};
use crate::values;

#[derive(Default)]
pub(crate) struct Settings {
    clusters: Clusters,
    jobs: Vec<Target>,
    uids: Vec<u32>,
    partitions: Vec<String>,
    format: Option<String>,
    sort: Option<String>,
    no_heading: bool,
    is_long: bool,
    is_normalized: bool,
    shows_weights: bool,
    list_fields: bool,
}

/// A job in one of its partitions or, with no job, the weights.
struct Row {
    job: Option<JobPriority>,
    partition: String,
    weights: Points,
}

type O = Opt<Settings>;

#[rustfmt::skip]
pub(crate) const GRAMMAR: Grammar<Settings> = Grammar::new(
    "[OPTIONS]",
    "Shows the priority of each job that waits for resources: SITE, plus the points, less NICE.",
    &[Section { title: "Options", options: &[
        O::value("-j --jobs", "IDS", "only these jobs", |s, v| Target::list(v.text()?).map(|jobs| s.jobs.extend(jobs))),
        O::value("-u --user --users", "USERS", "only these users' jobs", |s, v| {
            v.list()?.try_for_each(|user| values::user::uid(user).map(|uid| s.uids.push(uid)))
        }),
        O::value("-p --partition", "NAMES", "only these partitions", |s, v| v.list().map(|names| s.partitions.extend(names.map(str::to_owned)))),
        O::value("-M --clusters", "NAME", "this cluster", |s, v| s.clusters.set(v)),
        O::flag("-l --long", "more columns", |s| s.is_long = true),
        O::flag("-n --norm", "each factor from 0 to 1, in place of its points", |s| s.is_normalized = true),
        O::flag("-w --weights", "the most points that each factor gives", |s| s.shows_weights = true),
        O::value("-o --format", "FORMAT", "columns: %[.][WIDTH]LETTER", |s, v| {
            s.format = Some(String::from_utf8_lossy(v.0).into_owned());
            Ok(())
        }).variables("SPRIO_FORMAT"),
        O::value("-S --sort", "KEYS", "sort by these letters, such as -y,i", |s, v| v.text().map(|keys| s.sort = Some(keys.to_owned()))),
        O::flag("-h --noheader", "leave out the heading", |s| s.no_heading = true),
        O::flag("--helpformat", "list the letters", |s| s.list_fields = true),
    ] }],
);

type F = Field<Row>;

#[rustfmt::skip]
const TABLE: Table<Row> = Table { subject: "job", sections: &[&[
    F::new("JobID", "JOBID", |row, _| row.job.as_ref().map_or(V::word("Weights"), |job| V::number(job.job.0))).letter('i'),
    F::new("PartitionName", "PARTITION", |row, _| V::word(&row.partition)).letter('r'),
    F::new("User", "USER", |row, _| row.of_job(|job| V::word(&job.user))).letter('u'),
    F::new("Account", "ACCOUNT", |row, _| row.of_job(|job| V::text(&job.account))).letter('o'),
    F::new("QOSName", "QOSNAME", |row, _| row.of_job(|job| V::word(&job.qos))).letter('n'),
    F::new("Cluster", "CLUSTER", |_, c| V::word(&c.cluster)).letter('c'),
    F::new("Priority", "PRIORITY", |row, _| row.of_job(|job| V::number(job.priority))).letter('Y'),
    F::new("NormPriority", "PRIORITY", |row, _| row.of_job(|job| {
        V::Ranked(job.priority.into(), format!("{:.14}", f64::from(job.priority) / f64::from(u32::MAX)).into())
    })).letter('y'),
    F::new("Site", "SITE", |row, _| V::Number(row.job.as_ref().map_or(1, |job| {
        i64::from(job.priority) + i64::from(job.nice) - i64::from(job.points.total())
    }))).letter('S'),
    F::new("Nice", "NICE", |row, _| row.of_job(|job| V::number(job.nice))).letter('N'),
    F::new("Age", "AGE", |row, _| row.points(|points| points.age)).letter('A'),
    F::new("NormAge", "AGE", |row, _| row.factor(|points| points.age)).letter('a'),
    F::new("FairShare", "FAIRSHARE", |row, _| row.points(|points| points.fair_share)).letter('F'),
    F::new("NormFairShare", "FAIRSHARE", |row, _| row.factor(|points| points.fair_share)).letter('f'),
    F::new("JobSize", "JOBSIZE", |row, _| row.points(|points| points.size)).letter('J'),
    F::new("NormJobSize", "JOBSIZE", |row, _| row.factor(|points| points.size)).letter('j'),
    F::new("Partition", "PARTITION", |row, _| row.points(|points| points.partition)).letter('P'),
    F::new("NormPartition", "PARTITION", |row, _| row.factor(|points| points.partition)).letter('p'),
    F::new("QOS", "QOS", |row, _| row.points(|points| points.qos)).letter('Q'),
    F::new("NormQOS", "QOS", |row, _| row.factor(|points| points.qos)).letter('q'),
    F::new("Assoc", "ASSOC", |row, _| row.points(|_| 0)).letter('B'),
    F::new("NormAssoc", "ASSOC", |row, _| row.factor(|_| 0)).letter('b'),
    F::new("TRES", "TRES", |_, _| V::BLANK).letter('T'),
    F::new("NormTRES", "TRES", |_, _| V::BLANK).letter('t'),
]] };

impl Row {
    fn of_job(&self, read: fn(&JobPriority) -> V<'_>) -> V<'_> {
        self.job.as_ref().map_or(V::BLANK, read)
    }

    fn points(&self, pick: fn(&Points) -> u32) -> V<'_> {
        V::number(pick(self.job.as_ref().map_or(&self.weights, |job| &job.points)))
    }

    fn factor(&self, pick: fn(&Points) -> u32) -> V<'_> {
        let Some(points) = self.job.as_ref().map(|job| pick(&job.points)) else {
            return self.points(pick);
        };
        let factor = f64::from(points) / f64::from(pick(&self.weights).max(1));
        V::Ranked(points.into(), format!("{factor:.7}").into())
    }
}

impl Settings {
    fn usual_format(&self) -> String {
        let start = if self.is_long {
            "%.15i %9r %.8u %.8o"
        } else if self.uids.is_empty() {
            "%.15i %9r"
        } else {
            "%.15i %9r %.8u"
        };
        let factors = match (self.is_normalized, self.is_long) {
            (true, _) => "%10y %10a %10f %10j %10p %10q",
            (false, false) => "%.10Y %.10S %.10A %.10F %.10J %.10P %.10Q",
            (false, true) => "%.10Y %.10S %.10A %.10B %.10F %.10J %.10P %.10n %.10Q %.11N %.20T",
        };
        format!("{start} {factors}")
    }

    fn rows(&self, client: &Client, weights: Points) -> Result<Vec<Row>, Failure> {
        if self.shows_weights {
            return Ok(vec![Row { job: None, partition: String::new(), weights }]);
        }
        let mut jobs = client.priorities()?;
        if !self.jobs.is_empty() {
            let filter = JobFilter {
                jobs: self.jobs.iter().map(|target| target.job.clone()).collect(),
                ..JobFilter::default()
            };
            let named = client.jobs(filter)?;
            jobs.retain(|job| named.binary_search_by_key(&job.job, |named| named.id).is_ok());
        }
        jobs.retain(|job| self.uids.is_empty() || self.uids.contains(&job.uid));
        let mut rows = Vec::new();
        for job in &jobs {
            let wanted = job
                .partitions
                .iter()
                .filter(|name| self.partitions.is_empty() || self.partitions.contains(name));
            rows.extend(wanted.map(|name| Row {
                job: Some(job.clone()),
                partition: name.clone(),
                weights,
            }));
        }
        if rows.is_empty() && !self.jobs.is_empty() {
            return Err(Failure::new(
                "Unable to find jobs matching user/id(s) specified; only a job that waits for resources has a priority here",
            ));
        }
        Ok(rows)
    }
}

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut settings = Settings::default();
    if let Some(word) = GRAMMAR.read(&mut settings, arguments)?.first() {
        return Err(GRAMMAR.misuse(format!("Unrecognized option: {word}")));
    } else if settings.list_fields {
        return output::with_stdout(|out| {
            Ok(out.write_all(output::field_list(TABLE.letters()).as_bytes()).map(|()| 0)?)
        });
    }
    let layout = Columns::from_letters(
        &settings.format.clone().unwrap_or_else(|| settings.usual_format()),
        &TABLE,
    )?;
    let order = Order::new(settings.sort.as_deref().unwrap_or("i"), &TABLE)?;
    let client = Client::discover()?;
    let cluster = client.cluster()?;
    settings.clusters.check(&cluster)?;
    let rows = settings.rows(&client, cluster.settings.priority.weights)?;
    let mut context = Context::new(DurationStyle::Short);
    context.cluster = cluster.settings.cluster_name;
    output::with_stdout(|out| {
        if !settings.no_heading {
            layout.write_heading(out, &context)?;
        }
        layout.write_rows(out, order.sorted(rows, &context), &context)?;
        Ok(0)
    })
}
