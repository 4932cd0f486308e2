//! Ranking users by how little of their share they have had, as Slurm's Fair Tree does.
//!
//! Siblings are ordered by their part of the shares over their part of the use. Every user beneath
//! a better placed account ranks above every user beneath a worse placed one.

use std::collections::{BTreeMap, HashMap};

use drover_model::{Accounts, ROOT_ACCOUNT, Share, Spent, Subject, Tres};

/// In the order of [`Accounts::walk`].
pub fn shares(accounts: &Accounts, spent: &BTreeMap<Subject, Spent>) -> Vec<Share> {
    let places = accounts.walk();
    let mut rows: Vec<Share> = Vec::with_capacity(places.len());
    let mut tree = Tree { competitors: vec![Vec::new(); places.len()], levels: Vec::new() };
    // The row under which an account's members compete: its own, unless it stands with its parent.
    let mut arenas: HashMap<&str, usize> = [(ROOT_ACCOUNT, 0)].into();
    for (row, (_, place)) in places.iter().enumerate() {
        let subject = place.subject();
        let spent = spent.get(&subject).copied().unwrap_or_default();
        rows.push(Share {
            subject,
            spent,
            share_of_level: 0.0,
            usage_of_level: 1.0,
            fair_share: None,
        });
        let above = accounts.lineage(place.account, place.user).nth(1);
        let Some(&arena) = above.and_then(|above| arenas.get(above.account)) else { continue };
        let is_see_through = place.user.is_none() && place.terms.shares.is_none();
        if place.user.is_none() {
            arenas.insert(place.account, if is_see_through { arena } else { row });
        }
        if !is_see_through {
            tree.competitors[arena].push(row);
        }
    }
    tree.levels = vec![f64::INFINITY; rows.len()];
    let part = |own: f64, all: f64| if all > 0.0 { own / all } else { 0.0 };
    for (arena, members) in tree.competitors.iter().enumerate() {
        let held = |row: usize| places[row].1.terms.shares.map(f64::from);
        let all_shares: f64 = members.iter().filter_map(|&row| held(row)).sum();
        let all_usage = rows[arena].spent.of(Tres::Cpus);
        for &row in members {
            rows[row].usage_of_level = part(rows[row].spent.of(Tres::Cpus), all_usage);
            rows[row].share_of_level =
                held(row).map_or(rows[arena].share_of_level, |own| part(own, all_shares));
            if held(row).is_some() {
                tree.levels[row] = rows[row].level();
            }
        }
    }
    let users = places.iter().filter(|(_, place)| place.user.is_some()).count();
    let (mut rank, mut sharing_it) = (users, 0);
    tree.rank(tree.competitors[0].clone(), &mut |tied, is_complete| {
        for &row in tied.iter().filter(|&&row| places[row].1.user.is_some()) {
            rows[row].fair_share = Some(rank as f64 / users as f64);
            sharing_it += 1;
        }
        if is_complete {
            rank -= std::mem::take(&mut sharing_it);
        }
    });
    rows
}

/// By row.
struct Tree {
    competitors: Vec<Vec<usize>>,
    levels: Vec<f64>,
}

impl Tree {
    /// Visits each run of equals, the best first, and says whether the next is worse. The members of
    /// tied accounts compete as one level, and the best of them equal the users who tie with those accounts.
    fn rank(&self, mut rows: Vec<usize>, visit: &mut impl FnMut(&[usize], bool)) {
        rows.sort_by(|&left, &right| self.levels[right].total_cmp(&self.levels[left]));
        for tied in rows.chunk_by(|&left, &right| self.levels[left] == self.levels[right]) {
            let beneath: Vec<usize> =
                tied.iter().flat_map(|&row| &self.competitors[row]).copied().collect();
            visit(tied, beneath.is_empty());
            self.rank(beneath, visit);
        }
    }
}
