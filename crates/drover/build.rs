//! Links the program at a fixed address.
//!
//! Every command starts this one binary. Were it position-independent, each start would copy and
//! patch all of its tables, which is half of a command's page faults. The stack, the heap and the
//! libraries are still placed at random.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|library| library == "gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
