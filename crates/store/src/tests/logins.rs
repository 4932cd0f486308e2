//! Passwords and TLS, against a server that demands them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use drover_test_postgres::{Options, Postgres};

use super::at;
use crate::{Error, Store};

fn listening() -> Postgres {
    Postgres::start_with(Options { listen: Some("127.0.0.1"), ..Options::default() })
}

#[track_caller]
fn assert_opens(url: &str) {
    Store::open_at(&at(url)).unwrap();
}

#[track_caller]
fn assert_refused(url: &str, phrase: &str) {
    let error = Store::open_at(&at(url)).err().unwrap();
    let said = error.to_string();
    assert!(matches!(error, Error::Open { .. }) && said.contains(phrase), "{said}");
    assert!(!said.contains("Secret"), "{said}");
}

#[test]
fn the_password_comes_from_the_url_or_from_a_private_file() {
    let server = listening();
    server.sql("ALTER ROLE drover PASSWORD 'Secret:/@'");
    server.write("pg_hba.conf", "local all all trust\nhost all all all scram-sha-256\n");
    server.stop();
    server.start_again();
    let with = |password| server.url().replace('@', &format!(":{password}@"));
    assert_opens(&with("Secret%3A%2F%40"));
    assert_refused(&with("Secret"), "password authentication failed");

    let file = server.directory().join("passfile");
    let url = format!("{}?passfile={}", server.url(), file.display());
    assert_refused(&url, "cannot be read");
    fs::write(&file, format!("127.0.0.1:{}:drover:drover:Secret\\:/@\n", server.port())).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    assert_refused(&url, "chmod 600");
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    assert_opens(&url);
    assert_refused(&format!("{url}&user=ann"), "has no line 127.0.0.1:");
    assert_refused(&format!("{}2", with("Secret%3A%2F%40")), "does not exist");
}

/// Makes NAME.crt and NAME.key.
fn certify(directory: &Path, name: &str, arguments: &str) {
    let line = format!(
        "req -new -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout {name}.key -out {name}.crt {arguments}"
    );
    let ran =
        Command::new("openssl").args(line.split(' ')).current_dir(directory).output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
}

fn serve_tls(server: &Postgres, name: &str, method: &str) {
    let read = |name: &str| fs::read_to_string(server.directory().join(name)).unwrap();
    server.write("server.crt", &read(&format!("{name}.crt")));
    server.write("server.key", &read(&format!("{name}.key")));
    server.write("postgresql.auto.conf", "ssl = on\nssl_ca_file = '../authority.crt'\n");
    server.write("pg_hba.conf", &format!("local all all trust\nhostssl all all all {method}\n"));
    server.stop();
    server.start_again();
}

#[test]
fn each_sslmode_checks_what_it_does_in_libpq() {
    let server = listening();
    let directory = server.directory();
    let url = |query: &str| {
        format!("{}?{}", server.url(), query.replace("=./", &format!("={}/", directory.display())))
    };
    assert_refused(&url("sslmode=require"), "does not support TLS");

    let signed = "-CA authority.crt -CAkey authority.key -addext basicConstraints=CA:FALSE";
    certify(directory, "authority", "-subj /CN=authority");
    certify(directory, "own", "-subj /CN=127.0.0.1");
    certify(
        directory,
        "right",
        &format!("-subj /CN=db -addext subjectAltName=IP:127.0.0.1 {signed}"),
    );
    certify(directory, "wrong", &format!("-subj /CN=db -addext subjectAltName=DNS:db {signed}"));
    certify(directory, "client", &format!("-subj /CN=drover {signed}"));

    serve_tls(&server, "wrong", "trust");
    assert_refused(&url("sslmode=disable"), "no encryption");
    for query in
        ["", "sslmode=allow", "sslmode=require", "sslmode=verify-ca&sslrootcert=./authority.crt"]
    {
        assert_opens(&url(query));
    }
    assert_refused(&url("sslmode=verify-full&sslrootcert=./authority.crt"), "not valid for name");
    assert_refused(&url("sslmode=require&sslrootcert=./own.crt"), "UnknownIssuer");
    assert_refused(&url("sslrootcert=system"), "UnknownIssuer");
    assert_refused(&url("sslmode=require&sslrootcert=./missing.crt"), "missing.crt");

    serve_tls(&server, "own", "trust");
    assert_opens(&url("sslmode=verify-full&sslrootcert=./own.crt"));
    assert_refused(&url("sslmode=verify-ca&sslrootcert=./authority.crt"), "certificate");

    serve_tls(&server, "right", "cert");
    let full = "sslmode=verify-full&sslrootcert=./authority.crt";
    assert_refused(&url(full), "client certificate");
    assert_opens(&url(&format!("{full}&sslcert=./client.crt&sslkey=./client.key")));
}
