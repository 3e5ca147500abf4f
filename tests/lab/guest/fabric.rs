//! Four exporters with a Soft-RoCE device each, on one bridge whose cables `tc` damages.

use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use crate::machine::{SoftRoce, guest, shell};
use crate::support::*;

/// Five minutes' worth, at the default period.
const MAX_ROUNDS: f64 = 5.0;
/// A scrape is costly under emulation, and takes its time from the exporters.
const SCRAPE_SPACING: Duration = Duration::from_millis(500);

/// A script that runs its arguments where `$DEVICE` is the only adapter. The probe paces its
/// datagrams by the port's rate, so a higher one than Soft-RoCE claims makes the turns short.
const WITH_OWN_DEVICE: &str = r#"
    device=$(realpath /sys/class/infiniband/$DEVICE)
    mount -t tmpfs none /sys/class/infiniband
    ln -s $device /sys/class/infiniband
    echo '100 Gb/sec (4X EDR)' >/run/$DEVICE.rate
    mount --bind /run/$DEVICE.rate $device/ports/1/rate
    exec "$@""#;

/// Gives each end of each cable two `netem` queues: `30:` for IP packets whose length has the bit of
/// 1,024 set, and `20:` for the rest. They are there from the start, since adding one drops packets.
const ADD_QUEUES: &str = "for end in {v,p}{1..4}; do tc -batch - <<END
    qdisc add dev $end root handle 1: prio priomap 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1
    qdisc add dev $end parent 1:2 handle 20: netem limit 100000
    qdisc add dev $end parent 1:3 handle 30: netem limit 100000
    filter add dev $end parent 1: protocol ip u32 match u16 0x400 0x400 at 2 flowid 1:3
END
done";
const WHOLE: &str = "loss 0% rate 0bit";
/// At the rate that the ports claim, the full-size datagrams of two turns take 7 Mbit/s. On a slower
/// cable they would queue for seconds, and count as lost.
const SLOW: &str = "rate 8mbit";

struct Member {
    /// Of its device, interfaces and address.
    number: u32,
    exporter: Exporter,
    _node: Node,
}

impl Member {
    fn start(number: u32) -> Self {
        let mut node = guest(&["rdma_fabric"]);
        let key_file = node.path("fabric.key");
        fs::write(&key_file, "the secret of the lab's four exporters").unwrap();
        node.set("fabric.peers", "127.0.0.[1-4]")
            .set("fabric.listen_address", format!("127.0.0.{number}:19402"))
            .set("fabric.key_file", key_file.display())
            .set("probes.rdma_fabric.period", "1s")
            .set("probes.rdma_fabric.bandwidth_period", "1s")
            .set("probes.rdma_fabric.size", "32KiB")
            .set("baseline.confirm_interval", "1s")
            .set("baseline.samples", 3)
            .set("baseline.bandwidth_margin", "80%");
        let mut command = node.command("unshare");
        command.env("DEVICE", format!("rxe{number}")).args([
            "--mount",
            "bash",
            "-euc",
            WITH_OWN_DEVICE,
            "-",
            LINKPULSE,
        ]);
        Self {
            number,
            exporter: Exporter::launch(&node, &mut command),
            _node: node,
        }
    }

    /// In each, it has asked every peer for a turn.
    fn rounds(&self) -> f64 {
        self.exporter.runs("rdma_fabric", "ok")
    }

    fn port(&self) -> Value {
        self.exporter.status()["fabric"][0].clone()
    }

    fn findings(&self) -> Vec<String> {
        graded_causes(&self.exporter.status())
    }

    fn has_baselines(&self) -> bool {
        let port = self.port();
        let ratios = [0, 1].map(|direction| &port["bandwidths"][direction]["ratio"]);
        port["peers"] == 3 && ratios.iter().all(|ratio| ratio.is_number())
    }
}

/// Waits until `is_done`. Meanwhile no member but the `suspect` may have a finding.
#[track_caller]
fn watch(members: &[Member], suspect: Option<u32>, what: &str, mut is_done: impl FnMut() -> bool) {
    let began = Instant::now();
    wait_for_heavy_work(what, || {
        thread::sleep(SCRAPE_SPACING);
        let is_done = is_done();
        for other in members.iter().filter(|it| Some(it.number) != suspect) {
            let status = other.exporter.status();
            assert_eq!(
                status["findings"],
                json!([]),
                "waiting for {what}: {status}"
            );
        }
        is_done
    });
    println!("{what}: {:.0?}", began.elapsed());
}

/// Sets `netem`'s options for the small and the large packets on a member's cable, in both directions.
fn set_cable(number: u32, [small, large]: [&str; 2]) {
    shell(&format!(
        "for end in v{number} p{number}; do
           echo qdisc change dev $end parent 1:2 handle 20: netem limit 100000 {small}
           echo qdisc change dev $end parent 1:3 handle 30: netem limit 100000 {large}
         done | tc -batch -"
    ));
}

/// As [`watch`], but it fails once the suspect has ended five rounds.
#[track_caller]
fn expect_soon(members: &[Member], suspect: &Member, what: &str, is_done: impl Fn() -> bool) {
    let before = suspect.rounds();
    watch(members, Some(suspect.number), what, || {
        let rounds = suspect.rounds() - before;
        if is_done() {
            println!("{what}: after {rounds} rounds");
            return true;
        }
        assert!(
            rounds < MAX_ROUNDS,
            "no {what}: {}",
            suspect.exporter.status()
        );
        false
    });
}

/// Damages a member's cable until its port has a finding with this cause, and mends it until that
/// has gone. Returns the finding's evidence.
#[track_caller]
fn damage_and_mend(members: &[Member], suspect: &Member, damage: [&str; 2], cause: &str) -> Value {
    // No switch is known here, and Soft-RoCE counts no errors, so nothing makes it a fault.
    let expected = [format!("warning {cause} rxe{}:1", suspect.number)];
    set_cable(suspect.number, damage);
    expect_soon(members, suspect, cause, || suspect.findings() == expected);
    let evidence = suspect.exporter.status()["findings"][0]["evidence"].clone();
    println!("{evidence}");

    set_cable(suspect.number, [WHOLE; 2]);
    expect_soon(members, suspect, "recovery", || {
        suspect.findings().is_empty()
    });
    evidence
}

/// One test, as the members take a while to start and to learn their baselines.
#[test]
fn a_lossy_or_slow_cable_is_blamed_on_its_port_alone_and_a_killed_peer_on_nobody() {
    let _devices = SoftRoce::switched();
    shell(ADD_QUEUES);
    let mut members: Vec<_> = (1..=4).map(Member::start).collect();
    watch(&members, None, "baselines", || {
        members.iter().all(Member::has_baselines)
    });
    for port in members.iter().map(Member::port) {
        println!("{port}");
        let faults = ["lost_small", "lost_full", "corrupt"].map(|count| port[count].as_u64());
        assert_eq!(faults, [Some(0); 3], "{port}");
        assert!(port["round_trip_seconds"].as_f64() > Some(0.0), "{port}");
    }

    damage_and_mend(&members, &members[0], ["loss 1%"; 2], "lossy_cable");
    let evidence = damage_and_mend(&members, &members[1], [WHOLE, "loss 2%"], "lossy_cable");
    assert_has(evidence, "only full-size ones");
    damage_and_mend(&members, &members[2], [SLOW; 2], "slow_cable");

    // Dropping an exporter kills it, as like as not in the middle of a turn.
    members.pop();
    let goals: Vec<_> = members.iter().map(|it| it.rounds() + MAX_ROUNDS).collect();
    watch(&members, None, "five rounds without one peer", || {
        members
            .iter()
            .zip(&goals)
            .all(|(member, goal)| member.rounds() >= *goal)
    });
    for member in members {
        assert_eq!(member.exporter.status()["status"], "healthy");
        member.exporter.stop();
    }
}
