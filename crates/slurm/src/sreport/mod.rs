//! `sreport`: who used how much of the cluster in a period.
//!
//! It adds up the stored jobs themselves, so it is exact to the second and includes what runs now.

mod fields;
mod reports;
mod request;
mod usage;

use std::ffi::OsString;
use std::io::Write;

use drover_client::Client;
use drover_model::{Timestamp, Tres};

use crate::failure::Failure;
use crate::options::{Grammar, Opt, Section};
use crate::output::{self, Context};
use crate::report_style::ReportStyle;
use crate::sacctmgr::tres_named;
use crate::selection::Clusters;
use fields::{TABLE, TimeUnit};
use request::{Kind, Request};

#[derive(Default)]
pub(crate) struct Options {
    style: ReportStyle,
    clusters: Clusters,
    unit: TimeUnit,
    /// Empty means CPUs, with no column that says so.
    resources: Vec<Tres>,
}

type O = Opt<Options>;

#[rustfmt::skip]
pub(crate) const GRAMMAR: Grammar<Options> = Grammar::new(
    "[OPTIONS] REPORT [start=TIME] [end=TIME] [accounts=NAMES] [users=NAMES] [format=FIELDS]",
    "Reports the use of the cluster, by default yesterday's. The reports are:\n\n\
     \x20 cluster Utilization\n\
     \x20 cluster AccountUtilizationByUser [tree]\n\
     \x20 cluster UserUtilizationByAccount\n\
     \x20 user TopUsage [TopCount=N] [Group]",
    &[Section { title: "Options", options: &[
        O::value("-t", "UNIT", "Seconds, Minutes, Hours or Percent; SecPer, MinPer or HourPer for both", |s, v| TimeUnit::named(v.text()?).map(|unit| s.unit = unit)),
        O::value("-T --tres", "NAMES", "report these of cpu, mem, node and gres/gpu, or ALL", |s, v| {
            s.resources = match v.lowercase()?.as_str() {
                "all" => Tres::ALL.into(),
                _ => v.list()?.map(tres_named).collect::<Result<_, _>>()?,
            };
            Ok(())
        }).variables("SREPORT_TRES"),
        O::value("-M --cluster", "NAME", "this cluster", |s, v| s.clusters.set(v)),
        O::flag("-a --all_clusters", "every cluster, of which there is one", |_| {}),
        O::flag("-n --noheader", "leave out the title and heading", |s| s.style.no_heading = true),
        O::flag("-p --parsable", "end each field with |", |s| s.style.delimiter_at_end = Some(true)),
        O::flag("-P --parsable2", "put | between fields", |s| s.style.delimiter_at_end = Some(false)),
        O::flag("--helpformat", "list the fields of format=", |s| s.style.list_fields = true),
    ] }],
);

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut options = Options::default();
    let words = GRAMMAR.read(&mut options, arguments)?;
    if options.style.list_fields {
        return options.style.report("", &TABLE).map(|_| 0);
    }
    let mut context = options.style.context();
    let request = Request::parse(&words, &mut options, &context).map_err(Failure::new)?;
    let client = Client::discover()?;
    let cluster = client.cluster()?;
    options.clusters.check(&cluster)?;
    context.cluster = cluster.settings.cluster_name.clone();
    let used = usage::add_up(&client, request.from, request.until)?;
    let rows = reports::rows(&request, &options, &cluster, client.accounts(false)?.accounts, &used);
    if options.style.fields.is_empty() {
        options.style.fields.push(usual_format(&request, &options, &rows));
    }
    let Some(layout) = options.style.report("", &TABLE)? else { return Ok(0) };
    output::with_stdout(|out| {
        if !options.style.no_heading {
            let rule = "-".repeat(80);
            writeln!(out, "{rule}\n{}\n{rule}", title(&request, &options, &context))?;
            layout.write_heading(out, &context)?;
        }
        rows.iter().try_for_each(|row| layout.write_row(out, row, &context))?;
        Ok(0)
    })
}

fn usual_format(request: &Request, options: &Options, rows: &[fields::Row]) -> String {
    let width = rows.iter().map(fields::Row::widest).fold(8, usize::max);
    let (tres, energy) =
        if options.resources.is_empty() { ("", ",Energy") } else { (",TRESName", "") };
    let account = if request.as_tree { "Account%-20" } else { "Account" };
    match request.kind {
        Kind::Utilization => {
            let amounts = ["Allocated", "Down", "PlannedDown", "Idle", "Planned", "Reported"];
            format!("Cluster{tres},{}", amounts.map(|name| format!("{name}%{width}")).join(","))
        }
        Kind::AccountsByUser => {
            format!("Cluster,{account},Login,Proper{tres},Used%{width}{energy}")
        }
        Kind::UsersByAccount | Kind::TopUsers => {
            format!("Cluster,Login,Proper,Account{tres},Used%{width}{energy}")
        }
    }
}

fn title(request: &Request, options: &Options, context: &Context) -> String {
    let date = |time: Timestamp| output::Value::Time(time).to_text(context);
    let period = format!("{} - {}", date(request.from), date(request.until.minus_seconds(1)));
    let length = format!("({} secs)", request.until.seconds_since(request.from));
    let what = match request.kind {
        Kind::Utilization => format!("Cluster Utilization {period}"),
        Kind::AccountsByUser => format!("Cluster/Account/User Utilization {period} {length}"),
        Kind::UsersByAccount => format!("Cluster/User/Account Utilization {period} {length}"),
        Kind::TopUsers => format!("Top {} Users {period} {length}", request.top_count),
    };
    let resource = if options.resources.is_empty() { "CPU" } else { "TRES" };
    format!("{what}\nUsage reported in {}", options.unit.describe(resource))
}
