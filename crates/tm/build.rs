fn main() {
    // `nodelete`: Open MPI unloads its components while threads that have called us still run.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtorque.so.2,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
