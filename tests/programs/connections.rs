//! Stock programs that connect by IP address, with librdmacm.

use std::process::Command;

use nix::sys::signal::Signal;
use support::{Daemon, Ran, Run, have, wait_until};

use crate::{Cluster, FAMILIES, HOSTS};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

impl Cluster {
    pub fn address(&self, host: &str) -> String {
        self.on(host, &["printenv", "QPZERO_ADDRESS"]).run().ok().trim().into()
    }

    /// On the second host, with the first one's address in the place of `@`.
    fn client(&self, line: &str) -> Command {
        self.on(HOSTS[1], &words(&line.replace('@', &self.address(HOSTS[0]))))
    }

    /// Nothing shows that a server listens, so its client is run until it is no longer refused.
    pub fn connect(&self, server: &str, client: &str) -> String {
        let (mut server, mut ran) = (self.on(HOSTS[0], &words(server)).start(), None);
        server.wait_until(client, |_| {
            ran = ran.take().or_else(|| Some(self.client(client).run()).filter(|ran| ran.status == Some(0)));
            ran.is_some()
        });
        server.finish().exits(0);
        ran.unwrap().stdout
    }

    fn pinging(&self) -> [Daemon; 2] {
        let (server, mut client) = (self.on(HOSTS[0], &words("stdbuf -oL rping -s -d")).start(), None);
        wait_until("it listens", || server.output().contains("rdma_listen"));
        wait_until("it pings", || {
            let client = client.insert(self.client("stdbuf -oL rping -c -v -a @").start());
            client.wait_until("it pings or is refused", |client| {
                client.output().contains("ping data") || client.output().contains("REJECTED")
            });
            client.output().contains("ping data")
        });
        [server, client.unwrap()]
    }
}

#[test]
fn the_stock_programs_of_librdmacm_pass() {
    if !have(&["rping", "ib_write_bw", "fi_pingpong"]) {
        return;
    }
    for cluster in FAMILIES.map(Cluster::new) {
        assert_eq!(cluster.connect("rping -s -V", "rping -c -C 9 -v -V -a @").matches("ping data").count(), 9);
        cluster.connect("ucmatose -c 5 -m", "ucmatose -c 5 -m -s @");
        cluster.connect("udaddy", "udaddy -s @");
        cluster.connect("rdma_server", "rdma_client -s @");
        cluster.connect("rstream -S 9000 -C 20 -T v", "rstream -S 9000 -C 20 -T v -s @");
        assert!(cluster.connect("ib_read_bw -R -F -n 20", "ib_read_bw -R -F -n 20 @").contains("65536      20"));
        // When its peer has left, rxm closes the queue pair before it reads the last completions (rxm_conn.c
        // `rxm_close_conn`), and then waits for them. So it should seldom look for that event.
        let patiently = "env FI_OFI_RXM_CM_PROGRESS_INTERVAL=1000000";
        for kind in ["msg", "rdm", "dgram"] {
            let (program, port) =
                (format!("{patiently} fi_pingpong -p verbs -e {kind} -c -S 1024"), crate::free_port());
            assert!(
                cluster.connect(&format!("{program} -B {port}"), &format!("{program} -P {port} @")).contains("=10")
            );
        }
        let mut receiver = cluster.on(HOSTS[0], &words("stdbuf -oL mckey -m 239.1.2.3")).start();
        receiver.wait_for("joined dgid: ff12:4001:ffff::f01:203");
        cluster.client("mckey -m 239.1.2.3 -s").run().ok();
        assert!(receiver.finish().ok().contains("data transfers complete"));
        cluster.end();
    }
}

#[test]
fn a_host_that_does_not_listen_refuses_and_one_that_is_not_there_is_not_found() {
    if !have(&["rping"]) {
        return;
    }
    let cluster = Cluster::new("mlx4");
    let Ran { stderr, .. } = cluster.client("rping -c -a @").run().exits(255);
    assert!(stderr.contains("RDMA_CM_EVENT_REJECTED, error 8"), "{stderr}");
    let Ran { stderr, .. } = cluster.client("rping -c -a 127.1.9.9").run().exits(255);
    assert!(stderr.contains("RDMA_CM_EVENT_ADDR_ERROR, error -113"), "{stderr}");
    cluster.end();
}

#[test]
fn the_peer_of_a_killed_program_is_told_and_tshark_reads_the_whole_exchange() {
    if !have(&["rping", "tshark"]) {
        return;
    }
    let cluster = Cluster::new("mlx5");
    let [mut server, client] = cluster.pinging();
    client.signal(Signal::SIGKILL);
    server.wait_for("RDMA_CM_EVENT_DISCONNECTED");
    drop(server);

    let mut capture = cluster.served.ours(&["capture", "cm.pcap"]).start();
    capture.wait_for("capturing");
    cluster.connect("rping -s -p 4791", "rping -c -C 1 -p 4791 -a @");
    cluster.connect("udaddy", "udaddy -s @");
    capture.stop().ok();
    let decode = |filter: &str, fields: &str| {
        let mut tshark = Command::new("tshark");
        tshark.arg("-r").arg(cluster.served.folder().join("cm.pcap")).args(["-Y", filter, "-Tfields"]);
        tshark.args(words(fields).iter().map(|field| format!("-einfiniband.{field}"))).run().ok()
    };
    assert_eq!(decode("_ws.malformed", "lrh.vl"), "");
    let kinds = decode("infiniband.mad.mgmtclass == 7", "mad.attributeid");
    assert!(
        ["10", "13", "14", "15", "16", "17", "18"].iter().all(|kind| kinds.contains(&format!("0x00{kind}"))),
        "{kinds}"
    );
    let request = decode("infiniband.cm.req", "cm.req.serviceid.dport cm.req.ip_cm.sip4 cm.req.ip_cm.dip4 cm.req.pkey");
    let expected = format!("0x12b7\t{}\t{}\t0xffff", cluster.address(HOSTS[1]), cluster.address(HOSTS[0]));
    assert!(!request.is_empty() && request.lines().all(|line| line == expected), "{request}");
}

#[test]
fn connections_come_up_when_every_switch_loses_five_percent() {
    if !have(&["ucmatose"]) {
        return;
    }
    let mut cluster = Cluster::new("mlx4");
    let mut server = cluster.on(HOSTS[0], &words("stdbuf -oL ucmatose -c 20 -C 0")).start();
    server.wait_for("starting server");
    // The server listens within this time.
    cluster.client("rping -c -a @").run().exits(255);
    cluster.command("Loss 5");
    assert!(cluster.client("ucmatose -c 20 -C 0 -s @").run().ok().contains("return status 0"));
    server.finish().exits(0);
}
