use drover_model::{NodeGroup, Partition, PartitionState, TimeLimit, hostlist};

use super::*;

const EXAMPLE: &str = include_str!("../../../examples/drover.toml");

fn parse(text: impl AsRef<[u8]>) -> Result<Settings, Error> {
    let nodes = hostlist::expand("n[1-4]").unwrap();
    Config::parse(text.as_ref(), Some(&nodes)).map(|config| config.settings)
}

#[test]
fn an_empty_file_gives_the_defaults() {
    assert_eq!(parse("# nothing yet\n"), Ok(Settings::default()));
}

#[test]
fn the_example_means_what_it_says() {
    let big = hostlist::expand("n3,n4").unwrap();
    let short = Partition {
        is_default: true,
        max_time: TimeLimit::Seconds(7200),
        default_time: Some(TimeLimit::Seconds(1800)),
        ..Partition::named("short")
    };
    let long = Partition {
        nodes: Some(big.clone()),
        max_time: TimeLimit::Seconds(7 * 86_400),
        ..Partition::named("long")
    };
    let features = vec!["bigmem".to_owned(), "ssd".to_owned()];
    let expected = Settings {
        cluster_name: "lab".to_owned(),
        default_memory_per_cpu_mb: Some(1024),
        kill_wait: 10,
        partitions: vec![short, long],
        node_groups: vec![NodeGroup {
            adapters: Vec::new(),
            windows: None,
            gpus: None,
            nodes: big,
            features,
            weight: Some(10),
        }],
        ..Settings::default()
    };
    assert_eq!(parse(EXAMPLE), Ok(expected));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    assert_eq!(parse(format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"))), parse(EXAMPLE));
}

#[test]
fn values_may_be_spelled_as_people_do() {
    let settings = parse(
        "kill_wait = 5\nmin_job_age = '2m'\nunkillable_wait = '0'\nadministrators = ['root', 7]\n\
         default_memory_per_cpu = '1.5 GiB'\n\
         [[partition]]\nname = 'a'\nstate = 'DOWN'\nmax_time = 90\nnodes = ['n2', 'n[1-2]']\n\
         [[nodes]]\nnames = 'n1'\nfeatures = 'x, y'",
    )
    .unwrap();
    assert_eq!((settings.kill_wait, settings.min_job_age, settings.unkillable_wait), (5, 120, 0));
    assert_eq!(settings.administrators, [0, 7]);
    assert_eq!(settings.default_memory_per_cpu_mb, Some(1536));
    let expected = Partition {
        is_default: true,
        state: PartitionState::Down,
        max_time: TimeLimit::Seconds(5400),
        nodes: Some(vec!["n1".into(), "n2".into()]),
        ..Partition::named("a")
    };
    assert_eq!(settings.partitions, [expected]);
    assert_eq!(settings.node_groups[0].features, ["x", "y"]);
}

#[test]
fn every_mistake_names_its_line_and_cause() {
    let partition = |rest: &str| format!("[[partition]]\nname = 'a'\n{rest}").into_bytes();
    let nodes = |rest: &str| format!("[[nodes]]\nnames = 'n1'\n{rest}").into_bytes();
    let switch = |rest: &str| format!("[[switch]]\nname = 'a'\n{rest}").into_bytes();
    let weights = "[[nodes]]\nnames = 'n1'\nweight = 1\n[[nodes]]\nnames = 'n[1-2]'\nweight = 2";
    let cases: Vec<(Vec<u8>, usize, &str)> = vec![
        ("\nkil_wait = 3".into(), 2, "kil_wait"),
        ("name = 'a'\nname = 'b'".into(), 2, "duplicate"),
        ("\n\nkill_wait = 'soon'".into(), 3, "number of seconds"),
        ("\ncontroller = 'head'".into(), 2, "remove it for `drover up`"),
        ("state_dir = 'state'".into(), 1, "absolute"),
        ("certificate_lifetime = 0".into(), 1, "at least 10 seconds"),
        ("kill_wait = -1".into(), 1, "number of seconds"),
        ("\nname =\u{a0}'a'".into(), 2, r"\u{a0}"),
        ("kill_wait = 1.5".into(), 1, "whole number"),
        ("\ndefault_memory_per_cpu = 0".into(), 2, "at least 1 MB"),
        ("\nmail_program = 'mail'".into(), 2, "absolute"),
        ("administrators = [\n0,\n'no such user']".into(), 3, "no user"),
        (b"\n# caf\xe9".to_vec(), 2, "UTF-8"),
        ("\n[[partition]]\nnodes = 'n1'".into(), 2, "name"),
        ("\n[[partition]]\nname = 'a,b'".into(), 3, "not a name"),
        (partition("kill_wait = 3"), 3, "kill_wait"),
        (partition("nodes = 'n[1-5]'"), 3, "no node n5"),
        (partition("nodes = 'n[1-'"), 3, "brackets"),
        (partition("nodes = []"), 3, "no node"),
        (partition("max_nodes = 0"), 3, "1 or more"),
        (partition("max_time = 5\ndefault_time = '1h'"), 4, "longer than max_time"),
        (partition("[[partition]]\nname = 'a'"), 4, "already a partition"),
        (partition("default = true\n[[partition]]\nname = 'b'\ndefault = true"), 6, "already"),
        (partition("default = false"), 2, "default = true"),
        ("[[nodes]]\nnames = 'n1'\nfeatures = ['a&b']".into(), 3, "not a name"),
        (nodes("gpus = 'a100:65'"), 3, "at most 64 GPUs"),
        (nodes("gpu_devices = '/dev/nvidia0'"), 3, "add gpus"),
        (nodes("gpus = 2\ngpu_devices = '/dev/nvidia[0-2]'"), 4, "each of the 2"),
        (nodes("gpus = 2\ngpu_devices = ['/dev/a', '/dev/a']"), 4, "twice"),
        (nodes("gpus = 2\ngpu_cpus = ['0-3', 'x']"), 4, "list of CPUs"),
        (switch("nodes = 'n1'\n[[switch]]\nname = 'b'\nnodes = 'n1'"), 6, "another switch"),
        (switch("switches = 'b'"), 3, "no switch b"),
        (switch("switches = 'a'"), 3, "loop"),
        (switch(""), 2, "either"),
        (weights.into(), 6, "already has the weight"),
        (vec![b'#'; LONGEST_FILE + 1], 1, "longer than"),
    ];
    for (text, line, cause) in cases {
        let error = parse(&text).unwrap_err();
        assert!(error.line == line && error.problem.contains(cause), "{cause}, {line}: {error}");
    }
}

#[test]
fn a_mistake_around_the_store_never_shows_its_password() {
    let url = "postgres://ann:Secret@db/jobs";
    let good = Config::parse(format!("store = '{url}'").as_bytes(), None).unwrap();
    assert_eq!(good.host.store.as_ref().unwrap().expose(), url);
    assert!(!format!("{good:?}").contains("Secret"));
    for line in [
        format!("store = {url}"),
        format!("stor = '{url}'"),
        format!("store = ['{url}']"),
        format!("[priority]\nstore = '{url}'"),
        "store = 'ann:Secret@db'".to_owned(),
    ] {
        let said = parse(&line).unwrap_err().to_string();
        assert!(!said.contains("Secret"), "{said}");
    }
}

#[test]
fn history_is_kept_only_for_a_time_that_cannot_be_misread() {
    let kept = |value| parse(format!("keep_history = {value}")).map(|own| own.keep_history);
    assert_eq!(kept("'90 Days'"), Ok(Some(90 * 86_400)));
    assert_eq!(kept("'30min'"), Ok(Some(1800)));
    assert_eq!(kept("'Forever'"), Ok(None));
    for unclear in ["90", "'90'", "'6m'", "'6 M'", "'0d'", "'1y'", "''"] {
        assert!(kept(unclear).is_err(), "{unclear}");
    }
}
