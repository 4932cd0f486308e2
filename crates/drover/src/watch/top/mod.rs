//! `drover top`: the cluster's nodes, jobs and queue, live in a terminal.
//!
//! The main thread draws and never waits for the controller or a file. Other threads bring it keys,
//! the feed's changes and the results of errands. Only use, and the output that is on the screen,
//! are looked at by the clock.

mod charts;
mod columns;
mod errands;
mod job_page;
mod keys;
mod mirror;
mod overview;
mod pane;
mod screen;
mod terminal;
mod usage;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use drover_client::{Client, Feed};
use drover_model::{Job, JobFilter};
use drover_slurm::shared::Signals;
use drover_wire::watch::{Changes, Interest};
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{self, Event};
use ratatui::layout::Rect;

use super::GLANCE;
use crate::output;
use errands::{Errands, Finding};
use screen::Screen;
use terminal::Terminal;

/// Changes gather for this long, so that a long queue is sorted only a few times a second.
const PACE: Duration = Duration::from_millis(200);
const TICK: Duration = Duration::from_millis(500);
const MESSAGES: usize = 16;
const PLAIN_SIZE: Rect = Rect::new(0, 0, 120, 60);

#[derive(Args)]
pub struct Options {
    /// Print one plain frame and exit, as it does when the output is not a terminal
    #[arg(long)]
    once: bool,
}

enum Message {
    Input(Event),
    /// With all the jobs, if the feed starts again.
    Changes(Changes, Vec<Job>),
    Link {
        is_cut_off: bool,
    },
    Found(Finding),
    End(Result<()>),
}

pub fn run(client: &Client, options: &Options) -> Result<()> {
    let (feed, first) = client.feed(Interest::Everything)?;
    let mut screen = Screen::default();
    screen.take_changes(first, client.jobs(JobFilter::default())?);
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if options.once || is_dumb || !io::stdout().is_terminal() {
        return print_frame(client, screen);
    }
    let (sender, messages) = mpsc::sync_channel(MESSAGES);
    let signals = Signals::catch(&[])?;
    let mut terminal = Terminal::take().context("cannot use the terminal; try --once")?;
    listen(&sender, |sender| follow(feed, sender));
    listen(&sender, |sender| {
        while sender.send(Message::Input(event::read()?)).is_ok() {}
        Ok(())
    });
    listen(&sender, move |_| {
        while signals.next().is_none() {
            signals.wait(&[], None)?;
        }
        Ok(())
    });
    let mut errands = Errands::new(client.clone(), sender);
    loop {
        terminal.draw(|buffer| screen.draw(buffer))?;
        errands.send_out(&screen, Instant::now());
        let first = messages.recv_timeout(TICK).ok();
        for message in first.into_iter().chain(messages.try_iter().take(MESSAGES)) {
            match message {
                Message::Input(Event::Key(key)) if keys::quits(&screen, key) => return Ok(()),
                Message::Input(Event::Key(key)) => keys::press(&mut screen, key),
                Message::Input(_) => {}
                Message::Changes(changes, jobs) => screen.take_changes(changes, jobs),
                Message::Link { is_cut_off } => screen.is_cut_off = is_cut_off,
                Message::Found(finding) => errands.take(finding, &mut screen),
                Message::End(result) => return result,
            }
        }
    }
}

/// The view ends with the thread.
fn listen(
    sender: &SyncSender<Message>,
    work: impl FnOnce(&SyncSender<Message>) -> Result<()> + Send + 'static,
) {
    let sender = sender.clone();
    std::thread::spawn(move || drop(sender.send(Message::End(work(&sender)))));
}

fn follow(mut feed: Feed, sender: &SyncSender<Message>) -> Result<()> {
    loop {
        let message = match feed.next_within(GLANCE)? {
            Some(changes) if changes.start.is_some() => {
                Message::Changes(changes, feed.client().jobs(JobFilter::default())?)
            }
            Some(changes) => Message::Changes(changes, Vec::new()),
            None => Message::Link { is_cut_off: feed.is_cut_off() },
        };
        if sender.send(message).is_err() {
            return Ok(());
        }
        std::thread::sleep(PACE);
    }
}

/// A rate takes two samples.
fn print_frame(client: &Client, mut screen: Screen) -> Result<()> {
    screen.is_plain = true;
    screen.draw(&mut Buffer::empty(PLAIN_SIZE));
    let jobs = screen.jobs_to_sample();
    for pause in [Duration::ZERO, TICK].into_iter().filter(|_| !jobs.is_empty()) {
        std::thread::sleep(pause);
        let (samples, at) = errands::sample(client, jobs.clone());
        screen.usage.add(&samples, at, &screen.mirror);
    }
    let mut buffer = Buffer::empty(PLAIN_SIZE);
    screen.draw(&mut buffer);
    output::print(terminal::plain_text(&buffer))
}
