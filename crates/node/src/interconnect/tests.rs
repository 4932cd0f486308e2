use std::fs;

use drover_model::limits::TRAFFIC_POINTS;
use drover_model::{Flow, JobId, PortSettings, RunId, StepId};
use tempfile::TempDir;

use super::*;

/// Stands in for /sys/class.
struct Machine {
    root: TempDir,
    interconnect: Interconnect,
}

impl Machine {
    fn new(counter_bits: u8) -> Self {
        let root = tempfile::tempdir().unwrap();
        let class = |name| {
            let directory = root.path().join(name).into();
            Some(PortSettings { directory, names: Vec::new(), counter_bits })
        };
        let (sysfs, ofed) = (class("net"), class("infiniband"));
        let settings = TrafficSettings { interval: 1, bpf: None, sysfs, ofed };
        let machine = Self { root, interconnect: Interconnect { settings, ..Default::default() } };
        machine.set_interface("eth0", [0; 4]);
        fs::create_dir(machine.root.path().join("net/eth0/device")).unwrap();
        machine.set_port("mlx5_0/ports/1", [0; 4]);
        machine
    }

    fn set(&self, directory: String, files: [&str; 4], values: [u64; 4]) {
        let directory = self.root.path().join(directory);
        fs::create_dir_all(&directory).unwrap();
        for (file, value) in files.into_iter().zip(values) {
            fs::write(directory.join(file), format!("{value}\n")).unwrap();
        }
    }

    fn set_interface(&self, name: &str, values: [u64; 4]) {
        let files = ["tx_bytes", "tx_packets", "rx_bytes", "rx_packets"];
        self.set(format!("net/{name}/statistics"), files, values);
    }

    fn set_port(&self, path: &str, values: [u64; 4]) {
        let files = ["port_xmit_data", "port_xmit_packets", "port_rcv_data", "port_rcv_packets"];
        self.set(format!("infiniband/{path}/counters"), files, values);
    }

    fn begin(&mut self) -> Meter {
        self.interconnect.begin(None, None, Timestamp(0)).unwrap()
    }

    fn read(&mut self, meter: &mut Meter, channel: Channel) -> Option<[u64; 4]> {
        self.interconnect.sample(meter, Timestamp(0)).totals.of(channel).map(Flow::counts)
    }

    fn failures(&mut self, meter: &mut Meter) -> Vec<String> {
        let step = StepKey { run: RunId { job: JobId(1), attempt: 0 }, step: StepId::Batch };
        self.interconnect.detail(meter, step, &"n1".into(), Timestamp(0), None).failures
    }
}

/// What a step is charged after an interface's counters have had these values.
fn charged(bits: u8, readings: &[[u64; 4]]) -> [u64; 4] {
    let mut machine = Machine::new(bits);
    machine.set_interface("eth0", readings[0]);
    let mut meter = machine.begin();
    let read = |&values| {
        machine.set_interface("eth0", values);
        machine.read(&mut meter, Channel::Interfaces).unwrap()
    };
    readings.iter().map(read).collect::<Vec<_>>().pop().unwrap()
}

#[test]
fn a_counter_that_wraps_loses_nothing() {
    assert_eq!(charged(64, &[[u64::MAX - 9, 5, 7, 1], [90, 6, 8, 2]]), [100, 1, 1, 1]);
    let turn = 1 << 32;
    let twice_round = [turn - 10, 90, turn / 2, turn - 1, 40].map(|bytes| [bytes, 0, 0, 0]);
    assert_eq!(charged(32, &twice_round), [turn + 50, 0, 0, 0]);
}

#[test]
fn a_reset_is_not_taken_for_a_wrap_and_restarts_every_counter_of_the_port() {
    let readings = [[4_000_000_000, 50, 10, 1], [4_000_000_500, 55, 20, 2], [300, 3, 700, 7]];
    assert_eq!(charged(64, &readings), [800, 8, 710, 8]);
    assert_eq!(charged(32, &[[1000, 10, 0, 0], [30, 1, 0, 0]]), [30, 1, 0, 0]);
    assert_eq!(charged(32, &[[(1 << 40) - 5, 0, 0, 0], [30, 1, 0, 0]]), [30, 1, 0, 0]);
}

#[test]
fn ports_count_data_in_words_of_four_bytes_and_each_port_once() {
    for (names, expected) in [
        (vec![], [4400, 11, 880, 22]),
        (vec!["mlx5_0:2"], [4000, 10, 800, 20]),
        (vec!["mlx5_0", "mlx5_0:2"], [4400, 11, 880, 22]),
    ] {
        let mut machine = Machine::new(64);
        machine.set_port("mlx5_0/ports/2", [0; 4]);
        fs::create_dir_all(machine.root.path().join("infiniband/rxe0/ports/1")).unwrap();
        let settings = machine.interconnect.settings.ofed.as_mut().unwrap();
        settings.names = names.into_iter().map(str::to_owned).collect();
        let mut meter = machine.begin();
        machine.set_port("mlx5_0/ports/1", [100, 1, 20, 2]);
        machine.set_port("mlx5_0/ports/2", [1000, 10, 200, 20]);
        assert_eq!(machine.read(&mut meter, Channel::Ports), Some(expected));
    }
}

#[test]
fn a_bond_is_not_counted_on_top_of_its_hardware() {
    let mut machine = Machine::new(64);
    machine.set_interface("bond0", [0; 4]);
    let mut meter = machine.begin();
    ["eth0", "bond0"].into_iter().for_each(|name| machine.set_interface(name, [9; 4]));
    assert_eq!(machine.read(&mut meter, Channel::Interfaces), Some([9; 4]));
}

#[test]
fn a_source_that_fails_is_reported_and_unmeasured_while_the_others_count() {
    let mut machine = Machine::new(64);
    let mut meter = machine.begin();
    let counter = machine.root.path().join("infiniband/mlx5_0/ports/1/counters/port_rcv_data");
    fs::write(&counter, "N/A (no PMA)\n").unwrap();
    machine.set_interface("eth0", [9; 4]);
    assert_eq!(machine.read(&mut meter, Channel::Ports), None);
    assert_eq!(machine.read(&mut meter, Channel::Interfaces), Some([9; 4]));
    let reason = [format!("ofed: {}: it holds no number", counter.display())];
    assert_eq!(machine.failures(&mut meter), reason);

    let mut begun_while_broken = machine.begin();
    machine.set_port("mlx5_0/ports/1", [1; 4]);
    assert_eq!(machine.read(&mut meter, Channel::Ports), Some([4, 1, 4, 1]));
    assert_eq!(machine.read(&mut begun_while_broken, Channel::Ports), None);
    assert_eq!(machine.failures(&mut begun_while_broken), reason);
}

#[test]
fn a_long_series_stays_small_and_evenly_spread_with_both_its_ends() {
    const SECONDS: i64 = 20_000;
    let point = |second: i64| TrafficPoint {
        at: Timestamp::from_seconds(second),
        sent: second.unsigned_abs(),
        received: 0,
    };
    let mut points = Vec::new();
    (0..=SECONDS).for_each(|second| series::add(&mut points, point(second)));
    assert_eq!(points.len(), TRAFFIC_POINTS);
    assert_eq!((points[0], points[TRAFFIC_POINTS - 1]), (point(0), point(SECONDS)));
    let widest = points.windows(2).map(|pair| pair[1].sent - pair[0].sent).max().unwrap();
    assert!(widest <= 2 * SECONDS.unsigned_abs() / (TRAFFIC_POINTS as u64 - 2), "{widest}");
}

#[test]
fn a_quiet_spell_takes_two_points_however_long_it_is() {
    let mut points = Vec::new();
    for second in 0..1000 {
        let at = Timestamp::from_seconds(second);
        series::add(&mut points, TrafficPoint { at, sent: 5, received: 5 });
    }
    assert_eq!(points.iter().map(|point| point.at.seconds()).collect::<Vec<_>>(), [0, 999]);
}
