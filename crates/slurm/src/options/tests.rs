use super::*;

type Seen = Vec<String>;

const GRAMMAR: Grammar<Seen> = Grammar::new(
    "[OPTIONS]",
    "An example.",
    &[Section {
        title: "Options",
        options: &[
            Opt::flag("-h --noheader", "no header", |seen| seen.push("noheader".into())),
            Opt::value("-n --ntasks", "N", "tasks", |seen, value| {
                seen.push(format!("ntasks {}", value.number::<u32>()?));
                Ok(())
            }),
            Opt::value("--ntasks-per-node --tasks-per-node", "N", "per node", |seen, value| {
                seen.push(format!("per-node {}", value.text()?));
                Ok(())
            }),
            Opt::optional("-k --no-kill", "off", "survive", |seen, value| {
                seen.push(format!("no-kill {:?}", value.map(Value::bytes)));
                Ok(())
            }),
            Opt::refused("--bb", Arity::Required, "copy the files in the script"),
        ],
    }],
);

fn read(grammar: &Grammar<Seen>, line: &str) -> Result<String, String> {
    let mut seen = Seen::new();
    let operands = grammar.read(&mut seen, line.split(' ').map(Into::into).collect());
    let operands = operands.map_err(|failure| failure.lines.concat())?;
    Ok(format!("{} {operands:?}", seen.join(", ")))
}

#[test]
fn options_are_read_as_getopt_long_reads_them() {
    for (line, expected) in [
        ("-hn2", "noheader, ntasks 2 []"),
        ("--ntasks 2 --tasks=3 --noh", "ntasks 2, per-node 3, noheader []"),
        ("-k off -koff", r#"no-kill None, no-kill Some("off") ["off"]"#),
        ("--tasks= a -h -- -n", r#"per-node , noheader ["a", "-n"]"#),
    ] {
        assert_eq!(read(&GRAMMAR, line).as_deref(), Ok(expected), "{line}");
    }
}

#[test]
fn a_program_keeps_its_own_options() {
    let grammar = Grammar { operands: Operands::EndOptions, ..GRAMMAR };
    assert_eq!(read(&grammar, "-n1 ls -n --").as_deref(), Ok(r#"ntasks 1 ["ls", "-n", "--"]"#));
}

#[test]
fn a_bad_option_is_named() {
    for (line, expected) in [
        ("--nt=1", "'--nt' is ambiguous; write --ntasks or --ntasks-per-node"),
        ("--what", "unrecognized option '--what'"),
        ("-z", "invalid option -- 'z'"),
        ("-n", "'--ntasks' requires an argument"),
        ("-n=32", "Invalid --ntasks specification '=32'"),
        ("--noheader=1", "--noheader"),
        ("--bb x", "--bb is not supported: copy the files"),
    ] {
        let message = read(&GRAMMAR, line).unwrap_err();
        assert!(message.contains(expected), "{line}: {message}");
    }
}

#[test]
fn help_gives_a_letter_to_the_option_that_has_it() {
    let help = GRAMMAR.help();
    assert!(help.contains("  -h, --noheader  ") && help.contains("      --help  "), "{help}");
    assert!(help.contains("Not supported:\n  --bb\n"), "{help}");
}
