//! `scontrol show reservation` and `scontrol show licenses`.

use std::io::Write;

use drover_model::{Bytes, JobFilter, Licence, StateCode};

use super::Session;
use super::show::{not_found, write};
use crate::failure::Failure;
use crate::output::{Stdout, Template};
use crate::records::reservation::{self, LICENCES, Period, RESERVATIONS, Stock};

const RESERVATION: &str =
    "ReservationName={Name} StartTime={StartTime} EndTime={EndTime} Duration={Duration}
Nodes={Nodes} NodeCnt={NodeCnt} CoreCnt={CoreCnt} Features={Features} PartitionName={PartitionName} Flags={Flags}
TRES={TRES}
Users={Users} Groups={Groups} Accounts={Accounts} Licenses={Licenses} State={State} BurstBuffer={BurstBuffer}
MaxStartDelay={MaxStartDelay}
?Comment={Comment}";

const LICENCE: &str = "LicenseName={LicenseName}
Total={Total} Used={Used} Free={Free} Reserved={Reserved} Remote={Remote}";

pub fn reservations(session: &Session, out: &mut Stdout, names: &[Bytes]) -> Result<(), Failure> {
    let (cluster, context) = (session.client()?.cluster()?, session.context()?);
    let mut periods = reservation::periods(&cluster, context.now);
    let is = |period: &Period, name: &Bytes| period.reservation.name.as_bytes() == &name[..];
    periods.retain(|period| names.is_empty() || names.iter().any(|name| is(period, name)));
    write(session, out, "reservations", &RESERVATIONS, RESERVATION, &periods, &context)?;
    match names.iter().find(|name| !periods.iter().any(|period| is(period, name))) {
        Some(name) => not_found(session, out, format!("Reservation {name} not found")),
        None if periods.is_empty() && !session.json => {
            session.inform(out, "No reservations in the system")
        }
        None => Ok(()),
    }
}

pub fn licences(session: &Session, out: &mut Stdout, names: &[Bytes]) -> Result<(), Failure> {
    let (client, context) = (session.client()?, session.context()?);
    let mut totals = client.cluster()?.settings.licences;
    let is = |licence: &Licence, name: &Bytes| licence.name.as_bytes().eq_ignore_ascii_case(name);
    totals.retain(|total| names.is_empty() || names.iter().any(|name| is(total, name)));
    totals.sort_by(|left, right| left.name.cmp(&right.name));
    if let Some(name) = names.iter().find(|name| !totals.iter().any(|total| is(total, name))) {
        return not_found(session, out, format!("License {name} not found"));
    } else if totals.is_empty() && !session.json {
        return session.inform(out, "No licenses configured in Slurm.");
    }
    let holders = client.jobs(JobFilter {
        states: vec![StateCode::Running, StateCode::Suspended, StateCode::Completing],
        licences: totals.iter().map(|total| total.name.clone()).collect(),
        ..JobFilter::default()
    })?;
    let stock = |Licence { name, count }| {
        let held = holders.iter().flat_map(|job| &job.spec.licences);
        let used = held.filter(|one| one.is_named(&name)).map(|one| u64::from(one.count)).sum();
        Stock { name, total: count.into(), used }
    };
    let stocks: Vec<Stock> = totals.into_iter().map(stock).collect();
    if session.json {
        return write(session, out, "licenses", &LICENCES, LICENCE, &stocks, &context);
    }
    // Unlike its other records, Slurm indents these by four and puts no blank line after them.
    let template = Template::new(LICENCE.lines(), &LICENCES, session.one_line)?;
    let between = if session.one_line { " " } else { "\n    " };
    for stock in &stocks {
        writeln!(out, "{}", template.lines(stock, &context).join(between))?;
    }
    Ok(())
}
