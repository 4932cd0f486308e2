//! The web server: the REST API, its tokens, the metrics and the page.

mod jobs;
mod monitoring;
mod page;
mod serving;
mod tokens;

use std::sync::atomic::{AtomicU8, Ordering};

use serde_json::Value;

use crate::harness::{Cluster, Ran};

/// Of loopback, and no other test's.
fn own_address() -> String {
    static TAKEN: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    format!("127.{high}.{low}.{}:6820", TAKEN.fetch_add(1, Ordering::Relaxed))
}

pub struct Served {
    pub cluster: Cluster,
    pub address: String,
    /// Of the cluster's owner.
    pub token: String,
}

pub fn token_in(ran: Ran) -> String {
    ran.succeeded().strip_prefix("SLURM_JWT=").unwrap().to_owned()
}

impl Served {
    pub fn start() -> Self {
        Self::on(Cluster::not_started(), "", "")
    }

    /// `toml` follows the `listen` of the `[rest]` table.
    pub fn on(cluster: Cluster, toml: &str, options: &str) -> Self {
        let address = own_address();
        cluster.write("drover.toml", format!("[rest]\nlisten = '{address}'\n{toml}"));
        let shape = "--nodes 2 --cpus 4 --memory 4000 --config drover.toml";
        cluster.output(&format!("drover up ${{CLUSTER:+--dir \"$CLUSTER\"}} {shape} {options}"));
        Self { token: token_in(cluster.run("drover scontrol token")), cluster, address }
    }

    /// The status and the body. `options` are curl's.
    #[track_caller]
    pub fn fetch(&self, token: &str, path: &str, options: &str) -> (u16, String) {
        let answer = self.cluster.output(&format!(
            "curl -sSg -w '%{{http_code}}' -H 'Authorization: Bearer {token}' {options} 'http://{}{path}'",
            self.address
        ));
        let (body, status) = answer.split_at(answer.len() - 3);
        (status.parse().unwrap(), body.to_owned())
    }

    #[track_caller]
    pub fn ask(&self, token: &str, path: &str, options: &str) -> (u16, Value) {
        let (status, body) = self.fetch(token, path, options);
        (status, if body.is_empty() { Value::Null } else { body.parse().unwrap() })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.ask(&self.token, path, "");
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    #[track_caller]
    pub fn post(&self, token: &str, path: &str, body: &Value, options: &str) -> (u16, Value) {
        self.cluster.write("body.json", body.to_string());
        self.ask(token, path, &format!("--data-binary @body.json {options}"))
    }
}

#[track_caller]
fn assert_refused((status, body): (u16, Value), expected: u16, phrase: &str) {
    let detail = body["detail"].as_str().unwrap_or_default();
    assert!(status == expected && detail.contains(phrase), "not {expected} {phrase:?}: {body}");
}
