//! The seeds of each fuzz target, and the inputs with which one has found a fault.
#![cfg(test)]

use drover_fuzz::{directives, formats, frames, hostlists, manifests, pmi, site_files};

/// A line of a file of seeds, in which `\n` and `\xHH` stand for bytes as they do for `printf %b`.
fn unescaped(line: &str) -> Vec<u8> {
    let mut pieces = line.split('\\');
    let mut bytes = pieces.next().unwrap().as_bytes().to_vec();
    for piece in pieces {
        let (byte, rest) = match piece.split_at(1) {
            ("n", rest) => (b'\n', rest),
            ("x", rest) => (u8::from_str_radix(&rest[..2], 16).unwrap(), &rest[2..]),
            _ => panic!("{line} has an escape other than \\n and \\xHH"),
        };
        bytes.push(byte);
        bytes.extend(rest.bytes());
    }
    bytes
}

/// A seed that is refused at once would show the fuzzer nothing.
macro_rules! most_seeds_are_accepted {
    ($($target:ident)*) => {
        mod most_seeds_are_accepted {$(
            #[test]
            fn $target() {
                let seeds = include_str!(concat!("../../../fuzz/seeds/", stringify!($target)));
                let is_refused = |seed: &&str| !super::$target::check(&super::unescaped(seed));
                let refused: Vec<&str> = seeds.lines().filter(is_refused).collect();
                assert!(refused.len() * 2 < seeds.lines().count(), "{refused:#?}");
            }
        )*}
    };
}

most_seeds_are_accepted!(directives formats frames hostlists manifests pmi site_files);

#[test]
fn a_host_list_costs_no_more_than_its_names() {
    assert!(hostlists::check(format!("n[1-2000]{}", "[1]".repeat(200)).as_bytes()));
}

#[test]
fn a_host_list_is_refused_before_any_of_it_is_spelled_out() {
    for list in ["n[1-999999][1-2]", "n[1-999999],m[1-999999]", "n[1-999999],m[", "n[1-999999]]"] {
        assert!(!hostlists::check(list.as_bytes()), "{list}");
    }
}

#[test]
fn the_longest_pmi_message_may_arrive_in_pieces() {
    let padding = "x".repeat(drover_node::pmi::dialect::MESSAGE_BYTES - 16);
    assert!(pmi::check(format!("mcmd=spawn\narg1={padding}\nendcmd\n").as_bytes()));
}

#[test]
fn a_size_in_bytes_has_the_limit_of_any_other() {
    formats::check(b"3059496729496729501");
    assert!(formats::check(b"1152921504606846976"));
}
