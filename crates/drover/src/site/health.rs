//! What `drover doctor` finds about a host's place in its cluster.

use std::path::Path;
use std::time::Duration;

use drover_node::Finding;
use drover_trust::Papers;

use super::Site;
use crate::output::shown;
use crate::timeout::ask;
use crate::words::moment;

const ANSWER_TIME: Duration = Duration::from_secs(5);

pub fn findings(door: &Path, site: Option<Site>) -> Vec<Finding> {
    let finding = |subject: &str, detail: String, remedy: Option<&str>| Finding {
        subject: subject.to_owned(),
        works: remedy.is_none(),
        essential: true,
        detail,
        remedy: remedy.map(str::to_owned),
    };
    let mut findings = vec![match ask(door, ANSWER_TIME) {
        Some(cluster) => {
            let detail = format!("the controller on {} answers", cluster.controller.host);
            finding("cluster", detail, None)
        }
        None if drover_wire::socket::connect(door).is_ok() => finding(
            "cluster",
            "this host's daemon runs, but the controller does not answer".to_owned(),
            Some("read the agent's log, which says why; check the controller and the firewall"),
        ),
        None => finding(
            "cluster",
            format!("no daemon answers at {}", shown(door)),
            Some("start `drover agent` or `drover controller` on this host"),
        ),
    }];
    // Only the daemons' own user can read the credential.
    if let Some(Papers { grant, .. }) = site.and_then(|site| Papers::read(&site.papers()).ok()?) {
        let detail = format!("{}, until {}", grant.member.identity, moment(grant.expires));
        let remedy = (grant.expires <= drover_trust::now())
            .then_some("check the clock, or revoke this node and join again with a new token");
        findings.push(finding("certificate", detail, remedy));
    }
    findings
}
