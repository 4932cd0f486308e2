//! Telling users about their jobs through the machine's mail program.
//!
//! The program is run as `PROGRAM -s SUBJECT RECIPIENT`, as Slurm runs it, with the same subjects,
//! which people's mail filters match. It runs as the job's owner, since its arguments are theirs.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use drover_model::{Exit, Job, MailEvent, Settings, Timestamp, hostlist};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::mpsc::{self, Sender};

const QUEUED_MAILS: usize = 10_000;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Mailer(Sender<Mail>);

struct Mail {
    command: Box<Command>,
    body: String,
}

pub fn start() -> Mailer {
    let (sender, mut queue) = mpsc::channel::<Mail>(QUEUED_MAILS);
    tokio::spawn(async move {
        while let Some(mail) = queue.recv().await {
            let program = PathBuf::from(mail.command.as_std().get_program());
            if let Err(error) = tokio::time::timeout(PATIENCE, deliver(mail))
                .await
                .unwrap_or_else(|elapsed| Err(elapsed.into()))
            {
                tracing::warn!("the mail program {} failed: {error}", program.display());
            }
        }
    });
    Mailer(sender)
}

pub fn program(settings: &Settings) -> Option<&Path> {
    let configured = settings.mail_program.as_ref().map(|program| program.as_path());
    configured.or_else(|| {
        ["/usr/bin/mail", "/bin/mail"].map(Path::new).into_iter().find(|path| path.exists())
    })
}

async fn deliver(mut mail: Mail) -> std::io::Result<()> {
    let mut child =
        mail.command.stdin(Stdio::piped()).stdout(Stdio::null()).kill_on_drop(true).spawn()?;
    if let Some(mut input) = child.stdin.take() {
        // A program that wants only the subject may have closed its input.
        let _ = input.write_all(mail.body.as_bytes()).await;
    }
    let status = child.wait().await?;
    if status.success() { Ok(()) } else { Err(std::io::Error::other(status.to_string())) }
}

impl Mailer {
    pub fn send(&self, settings: &Settings, job: &Job, event: MailEvent, now: Timestamp) {
        let Some(program) = program(settings) else { return };
        let mut command = Command::new(program);
        let recipient = job
            .spec
            .mail_user
            .as_deref()
            .filter(|address| !address.is_empty())
            .unwrap_or(&job.owner.name);
        command.arg("-s").arg(subject(job, event, now)).arg(recipient).current_dir("/");
        command
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin")
            .env("USER", &job.owner.name);
        command
            .env("SLURM_JOB_ID", job.id.to_string())
            .env("SLURM_JOB_NAME", job.spec.name.to_string());
        command
            .env("SLURM_JOB_STATE", job.code().name())
            .env("SLURM_JOB_USER", &job.owner.name)
            .env("SLURM_CLUSTER_NAME", &settings.cluster_name);
        if rustix::process::geteuid().is_root() {
            command.uid(job.owner.uid).gid(job.owner.gid);
        }
        let (nodes, directory) = (hostlist::compress(job.nodes()), &job.spec.work_dir);
        let body = format!(
            "Cluster: {}\nNodes: {nodes}\nDirectory: {directory}\nFor more, run: drover why {}\n",
            settings.cluster_name,
            job.family()
        );
        if self.0.try_send(Mail { command: Box::new(command), body }).is_err() {
            tracing::warn!(
                "dropped a mail about job {}: {QUEUED_MAILS} are waiting for the mail program",
                job.id
            );
        }
    }
}

fn subject(job: &Job, event: MailEvent, now: Timestamp) -> String {
    let is_summary = job.array.is_some() && !job.spec.mail.contains(&MailEvent::ArrayTasks);
    let which = match &job.array {
        None => format!("Slurm Job_id={}", job.id),
        Some(part) if is_summary => format!("Slurm Array Summary Job_id={0}_* ({0})", part.array),
        Some(_) => format!("Slurm Array Task Job_id={} ({})", job.reference(), job.id),
    };
    let clock = |seconds: u64| {
        format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
    };
    let run_time = format!("Run time {}", clock(job.elapsed(now)));
    let ending = |verb: &str| match job.ending().map(|ending| ending.exit) {
        _ if is_summary => format!("{verb}, {}", job.code().name()),
        Some(Exit::Code(code)) => {
            format!("{verb}, {run_time}, {}, ExitCode {code}", job.code().name())
        }
        _ => format!("{verb}, {run_time}, {}", job.code().name()),
    };
    let news = match event {
        MailEvent::Begin => {
            format!("Began, Queued time {}", clock(now.seconds_since(job.submitted)))
        }
        MailEvent::End | MailEvent::ArrayTasks => ending("Ended"),
        MailEvent::Fail => ending("Failed"),
        MailEvent::TimeLimit => ending("Reached time limit"),
        MailEvent::TimeLimitPercent(percent) => {
            format!("Reached {percent}% of time limit, {run_time}")
        }
        MailEvent::Requeue => "Requeued".to_owned(),
        MailEvent::InvalidDependency => "Invalid dependency".to_owned(),
    };
    format!("{which} Name={} {news}", job.spec.name)
}
