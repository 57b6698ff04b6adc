//! `qpzero port` on a card that a running service drives.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use support::{Ran, Run, Served, TempDir};

struct Service {
    served: Served,
    folder: TempDir,
}

impl Service {
    fn start() -> Self {
        let folder = support::tempdir().unwrap();
        let config = folder.path().join("qpzero.toml");
        fs::write(&config, entry(r#""ib", "ib""#)).unwrap();
        Self { served: Served::qpzero(&["up", "--sim", "--no-sm", "--config", config.to_str().unwrap()]), folder }
    }

    fn config(&self) -> PathBuf {
        self.folder.path().join("qpzero.toml")
    }

    fn port(&self, arguments: &[&str]) -> Ran {
        self.served.ours(&["port", "--config"]).arg(self.config()).args(arguments).run()
    }

    fn ports(&self, key: &str) -> Value {
        let report: Value = serde_json::from_str(&self.port(&["show", "--json"]).ok()).unwrap();
        report["cards"][0]["ports"].as_array().unwrap().iter().map(|port| port[key].clone()).collect()
    }
}

fn entry(ports: &str) -> String {
    format!("[[card]]\nmatch = \"mlx4_0\" # ours\ndriver = \"vfio\"\nports = [{ports}]\n")
}

#[test]
fn set_and_apply_go_through_the_config() {
    let service = Service::start();
    assert_eq!(service.ports("supported"), json!([["ib", "eth"], ["ib", "eth"]]));
    assert_eq!(service.port(&["apply"]).ok(), "");
    assert!(service.port(&["set", "ib", "eth"]).exits(2).stderr.contains("add --save"));
    assert!(service.port(&["release", "mlx4_0"]).exits(2).stderr.contains("stop it"));

    assert!(service.port(&["set", "ib", "eth", "--save"]).ok().contains("ib/ib -> ib/eth"));
    assert_eq!(fs::read_to_string(service.config()).unwrap(), entry(r#""ib", "eth""#));

    fs::write(service.config(), entry(r#""eth", "eth""#)).unwrap();
    assert!(service.port(&["apply", "--dry-run"]).ok().contains("would have the service reload it as eth/eth"));
    assert_eq!((service.ports("type"), service.ports("configured")), (json!(["ib", "eth"]), json!(["eth", "eth"])));
    assert!(service.port(&["apply"]).ok().contains("ib/eth -> eth/eth"));
    assert_eq!(service.ports("type"), json!(["eth", "eth"]));
}

#[test]
fn a_config_that_the_service_does_not_read_is_not_left_changed() {
    let service = Service::start();
    let other = service.folder.path().join("other.toml");
    let ran = service.served.ours(&["port", "set", "ib", "eth", "--save", "--config"]).arg(&other).run();
    assert!(ran.exits(2).stderr.contains("does the service read another config"));
    assert!(!other.exists());
}
