//! Applying an administrator's changes to a copy of a reservation.

use drover_model::limits::LABEL_BYTES;
use drover_model::{
    Guests, ListEdit, NodeChoice, Refusal, RefusalKind, Reservation, ReservationChange as Change,
    ReservationFlag, TimeLimit, Timestamp,
};

/// How long ago a start may be, since `now` was read on another clock and a moment earlier.
const LATENESS_SECONDS: u64 = 600;

fn invalid(detail: &str) -> Refusal {
    RefusalKind::InvalidRequest.because(detail)
}

fn bad_time(detail: &str) -> Refusal {
    RefusalKind::InvalidTime.because(detail)
}

/// Gives the number of nodes to choose, if one was asked for. The result is yet to be checked
/// against the cluster.
pub fn apply(
    reservation: &mut Reservation,
    changes: &[Change],
    now: Timestamp,
) -> Result<Option<u32>, Refusal> {
    let (mut count, mut end, mut skips) = (None, None, false);
    for change in changes.iter().cloned() {
        match change {
            Change::Start(at) if at < now.minus_seconds(LATENESS_SECONDS) => {
                return Err(bad_time("the start is in the past; write StartTime=now or later"));
            }
            Change::Start(at) => reservation.start = at,
            Change::End(at) => end = Some(at),
            Change::Duration(duration) => reservation.duration = duration,
            Change::Extend(more) => {
                let seconds = reservation.duration.seconds();
                let seconds = seconds.ok_or_else(|| bad_time("it has no end; set its Duration"))?;
                reservation.duration = TimeLimit::Seconds(seconds.saturating_add_signed(more));
            }
            Change::Skip => skips = true,
            Change::Nodes(edit, nodes) => {
                edit.apply(&mut reservation.nodes, nodes);
                reservation.choice = NodeChoice::Named;
            }
            Change::AllNodes => reservation.choice = NodeChoice::All,
            Change::NodeCount(wanted) => count = Some(wanted),
            Change::Partition(name) => reservation.partition = name,
            Change::Features(features) => reservation.features = features,
            Change::Users(edit, guests) => invite(&mut reservation.users, edit, guests)?,
            Change::Accounts(edit, guests) => invite(&mut reservation.accounts, edit, guests)?,
            Change::Groups(edit, gids) => edit.apply(&mut reservation.groups, gids),
            Change::Flags(edit, flags) => set_flags(reservation, edit != ListEdit::Remove, &flags)?,
            Change::Comment(comment) => reservation.comment = comment,
        }
    }
    if let Some(end) = end {
        if changes.iter().any(|change| matches!(change, Change::Duration(_) | Change::Extend(_))) {
            return Err(invalid("give an EndTime or a Duration, not both"));
        }
        reservation.duration = TimeLimit::Seconds(end.seconds_since(reservation.start));
    }
    check(reservation, now)?;
    if skips {
        let next = reservation.periods(now).nth(1);
        (reservation.start, _) =
            next.ok_or_else(|| invalid("it does not repeat, so delete it in place of skipping"))?;
    }
    Ok(count)
}

fn check(reservation: &Reservation, now: Timestamp) -> Result<(), Refusal> {
    let Reservation { duration, repeat, users, groups, accounts, comment, .. } = reservation;
    if *duration == TimeLimit::Seconds(0) || reservation.periods(now).next().is_none() {
        Err(bad_time("it must end after its start, and later than now; to end it now, delete it"))
    } else if repeat.is_some_and(|repeat| *duration > TimeLimit::Seconds(repeat.seconds())) {
        Err(bad_time("it would last longer than the time between its repeats; shorten it"))
    } else if users.names.is_empty() && groups.is_empty() && accounts.names.is_empty() {
        Err(invalid("Either Users/Groups and/or Accounts must be specified; say whom it is for"))
    } else if !users.names.is_empty() && !groups.is_empty() {
        Err(invalid("a reservation has Users or Groups, not both; clear one, as with Users="))
    } else if comment.as_ref().is_some_and(|comment| comment.len() > LABEL_BYTES) {
        Err(invalid(&format!("a comment is at most {LABEL_BYTES} bytes; shorten it")))
    } else {
        Ok(())
    }
}

/// `+=` lets some in and `-=` keeps some out, whichever kind of list it is.
fn invite(list: &mut Guests, edit: ListEdit, guests: Guests) -> Result<(), Refusal> {
    let bars = guests.are_barred || edit == ListEdit::Remove;
    if edit == ListEdit::Set || list.names.is_empty() {
        list.are_barred = bars;
        ListEdit::Set.apply(&mut list.names, guests.names);
    } else if bars == list.are_barred {
        ListEdit::Add.apply(&mut list.names, guests.names);
    } else {
        ListEdit::Remove.apply(&mut list.names, guests.names);
        // An empty list says nothing, which would let in everybody that the other lists do.
        if list.names.is_empty() && bars {
            return Err(invalid("that would leave nobody on the list; set it anew with ="));
        }
    }
    Ok(())
}

fn set_flags(
    reservation: &mut Reservation,
    is_on: bool,
    flags: &[ReservationFlag],
) -> Result<(), Refusal> {
    let mut repeats = flags.iter().filter(|flag| matches!(flag, ReservationFlag::Repeat(_)));
    if is_on && repeats.next().is_some_and(|first| repeats.any(|other| other != first)) {
        return Err(invalid("a reservation repeats DAILY or WEEKLY, not both"));
    }
    for &flag in flags {
        match flag {
            ReservationFlag::Maintenance => reservation.is_maintenance = is_on,
            ReservationFlag::IgnoreJobs => reservation.ignores_jobs = is_on,
            ReservationFlag::FreeJobs => reservation.frees_jobs = is_on,
            ReservationFlag::Repeat(repeat) if is_on => reservation.repeat = Some(repeat),
            ReservationFlag::Repeat(repeat) => _ = reservation.repeat.take_if(|own| *own == repeat),
        }
    }
    Ok(())
}
