//! The instructions that a job may have seen, and so may use after it has moved.

use std::{fs, io};

/// How the flags begin that stand for instructions, on x86-64 and on Arm. The others tell of power,
/// virtualisation and microcode, and may differ between hosts that run the same programs.
const INSTRUCTIONS: [&str; 31] = [
    "abm", "adx", "aes", "amx", "asimd", "atomics", "avx", "bf16", "bmi", "crc32", "cx16", "f16c",
    "fma", "fphp", "fsgsbase", "gfni", "i8mm", "movbe", "pclmul", "pmull", "pni", "popcnt",
    "rdrand", "rdseed", "sha", "sse", "ssse", "sve", "vaes", "vpclmul", "xsave",
];

/// The architecture, and then its extensions.
pub fn features() -> io::Result<Vec<String>> {
    Ok(features_in(&fs::read_to_string("/proc/cpuinfo")?))
}

fn features_in(cpuinfo: &str) -> Vec<String> {
    let mut entries = cpuinfo.lines().filter_map(|line| line.split_once(':'));
    let flags = entries.find(|(name, _)| matches!(name.trim(), "flags" | "Features"));
    let flags = flags.unwrap_or_default().1.split_whitespace();
    let flags = flags.filter(|flag| INSTRUCTIONS.iter().any(|start| flag.starts_with(start)));
    [std::env::consts::ARCH].into_iter().chain(flags).map(str::to_owned).collect()
}

pub fn require(saved: &[String], here: &[String]) -> io::Result<()> {
    let lacking: Vec<&str> =
        saved.iter().filter(|feature| !here.contains(feature)).map(String::as_str).collect();
    if lacking.is_empty() {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "this node's CPU lacks {}, which the job had when it was saved; restart it on nodes like those it left",
        lacking.join(", ")
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_missing_instructions_make_a_cpu_unsuitable() {
        let saved = features_in("vmx flags\t: ept\nflags\t\t: fpu sse4_2 avx2 avx512f md_clear\n");
        assert!(require(&saved, &features_in("flags : sse4_2 avx2 avx512f amx_tile")).is_ok());
        let error = require(&saved, &features_in("flags : sse4_2 md_clear")).unwrap_err();
        assert!(error.to_string().contains("CPU lacks avx2, avx512f, which"), "{error}");
    }
}
