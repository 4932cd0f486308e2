//! When the server listens, over what, and for how many.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::{Served, own_address, token_in};
use crate::harness::{Cluster, wait_until};

#[test]
fn a_reload_turns_the_server_on_changes_its_certificate_and_turns_it_off() {
    let (cluster, address) = (Cluster::start(), own_address());
    let token = token_in(cluster.run("scontrol token"));
    let configure = |toml: &str| {
        cluster.write("drover.toml", toml);
        cluster.run("drover up --dir \"$CLUSTER\" --config drover.toml")
    };
    let certify = |name: &str| {
        cluster.output(&format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -addext subjectAltName=IP:{} -keyout key.pem -out chain.pem && cp chain.pem {name}.pem",
            address.split_once(':').unwrap().0
        ));
    };
    let fetch = |scheme: &str, options: &str| {
        let url = format!("{scheme}://{address}/v1/cluster");
        cluster.run(&format!("curl -sSf {options} --oauth2-bearer {token} {url}"))
    };
    let sockets = format!("ss -Hltnp | grep -c 'pid={},'", cluster.pid("controller").unwrap());
    assert_eq!(cluster.run(&sockets).stdout, "0\n");
    configure("[rest]\nlisten = '0.0.0.0:6820'").failed_saying("clear text");

    let (chain, key) = (cluster.path("chain.pem"), cluster.path("key.pem"));
    let secure = format!("[rest]\nlisten = '{address}'\ncertificate = {chain:?}\nkey = {key:?}");
    configure(&secure).failed_saying("cannot read the certificate");
    certify("first");
    cluster.output("scontrol reconfigure");
    assert!(fetch("https", "--cacert first.pem").succeeded().contains("next_job_id"));
    assert_ne!(fetch("http", "").status, 0);

    certify("second");
    cluster.output(r"sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' chain.pem key.pem");
    cluster.output("scontrol reconfigure");
    fetch("https", "--cacert first.pem").failed_saying("certificate");
    cluster.write("key.pem", "");
    cluster.run("scontrol reconfigure").failed_saying("cannot read the key");
    cluster.write("chain.pem", "no certificate");
    cluster.run("scontrol reconfigure").failed_saying("cannot read the certificate");
    fetch("https", "--cacert second.pem").succeeded();

    configure("").succeeded();
    wait_until("the port is closed", || cluster.run(&sockets).stdout == "0\n");
}

#[test]
fn a_port_that_is_taken_is_named() {
    let (cluster, address) = (Cluster::not_started(), own_address());
    let _taken = std::net::TcpListener::bind(&address).unwrap();
    cluster.write("drover.toml", format!("[rest]\nlisten = '{address}'"));
    let up = cluster.run("drover up --dir \"$CLUSTER\" --nodes 1 --config drover.toml");
    up.failed_saying(&format!("cannot listen at {address}"));
}

#[test]
fn a_client_that_reads_no_answer_is_cut_off() {
    let served = Served::start();
    let mut stream = TcpStream::connect(&served.address).unwrap();
    stream.set_write_timeout(Some(Duration::from_secs(200))).unwrap();
    let request = b"GET /assets/page.css HTTP/1.1\r\nHost: head\r\n\r\n".repeat(100);
    let mut writes = std::iter::repeat_with(|| stream.write_all(&request));
    let end = writes.find_map(Result::err).unwrap().kind();
    assert!(matches!(end, ErrorKind::ConnectionReset | ErrorKind::BrokenPipe), "{end:?}");
}

#[test]
fn connections_that_say_nothing_keep_nobody_out_and_are_closed() {
    let served = Served::start();
    let connect = |_| {
        let mut stream = TcpStream::connect(&served.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
        stream.write_all(b"GET / HTTP/1.1\r\n").unwrap();
        stream
    };
    let silent: Vec<TcpStream> = (0..300).map(connect).collect();
    assert_eq!(served.get("/v1/cluster")["running_jobs"], 0);
    for mut stream in silent {
        let end = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
    }
}
