//! The link type in an mlx5 card's flash, on the adapter model. Stock mstconfig judges both in tests/guest_host.

use std::fs;

use cards::{Model, Profile, Setup};
use connectx::flash::{Firmware, FirmwareError, Reset};
use hw::config::ConfigSpace;
use serde_json::{Value, json};
use support::{Ran, Run, Served};
use sysfs::PortType::{self, Auto, Eth, Ib};
use sysfs::{Card, Family, PciAddress, PortMode};

// The model's vendor capability.
const LOCK: u16 = 0xcc;
const ADDRESS: u16 = 0xd0;
const DATA: u16 = 0xd4;

/// The first word of an MNVDA write, and that of an MFRL write, as they go into the mailbox.
const WRITE_ITEM: u32 = 0x9024_0201;
const ARM_RESET: u32 = 0x9028_0201;

/// The model, with one word swapped for another on its way in.
struct Space(Model, Option<(u32, u32)>);

impl ConfigSpace for Space {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> hw::Result<()> {
        data.copy_from_slice(&self.0.read_config(offset).to_le_bytes());
        Ok(())
    }

    fn write_config(&mut self, offset: u16, data: &[u8]) -> hw::Result<()> {
        let value = u32::from_le_bytes(data.try_into().unwrap());
        let swapped = self.1.filter(|(word, _)| (offset, value) == (DATA, *word));
        self.0.write_config(offset, swapped.map_or(value, |(_, other)| other));
        Ok(())
    }
}

fn model(profile: &str) -> Model {
    let simulator = sim::Simulator::new(&fabric::generate("demo").unwrap(), sim::Options::default());
    let setup = Setup { profile: Profile::named(profile).unwrap(), ..Setup::default() };
    Model::new(&simulator, simulator.find("host-9").unwrap(), setup).unwrap()
}

fn open(space: Space, function: u8, seen: PortType) -> Result<Box<dyn Firmware>, FirmwareError> {
    let card = Card {
        address: PciAddress { function, ..PciAddress::default() },
        family: Family::Mlx5,
        device_id: space.0.profile().device_id,
        ports: vec![PortMode::fixed(seen)],
        ..Card::default()
    };
    connectx::flash::through(Box::new(space), &card)
}

fn function(model: &Model, number: u8, seen: PortType) -> Box<dyn Firmware> {
    open(Space(model.clone(), None), number, seen).unwrap()
}

fn persist(firmware: &mut dyn Firmware, wanted: PortType) -> Result<Reset, FirmwareError> {
    let differences = firmware.differences(&[wanted])?;
    firmware.write(&differences)
}

#[test]
fn a_function_writes_only_a_difference_and_only_to_its_own_port() {
    // Without MGIR, as on older firmware, the ports are counted by their settings.
    for swap in [None, Some((0x9020_0101, 0x9f20_0101))] {
        let model = model("connectx6");
        let function = |model: &Model, number, seen| open(Space(model.clone(), swap), number, seen).unwrap();
        let next_boot = |number| function(&model, number, Ib).link_type(1).unwrap().unwrap();
        for wanted in [Ib, Eth, Eth] {
            assert_eq!(persist(&mut *function(&model, 1, Ib), wanted).unwrap(), Reset::Reboot);
        }
        assert_eq!(([0, 1, 2, 3].map(next_boot), model.counts().flash_writes), ([Ib, Eth, Ib, Eth], 1));
        assert_eq!(function(&model, 1, Ib).running_type().unwrap(), Some(Ib));
        model.power_cycle();
        assert_eq!(function(&model, 1, Eth).running_type().unwrap(), Some(Eth));
        assert!(model.refusals().is_empty(), "{:?}", model.refusals());
    }
}

#[test]
fn what_the_card_cannot_take_is_refused_before_any_write() {
    let (both, single) = (model("connectx4"), model("connectx4-ib"));
    assert!(matches!(persist(&mut *function(&both, 0, Ib), Auto), Err(FirmwareError::NoSensing)));
    assert!(matches!(persist(&mut *function(&both, 0, Eth), Ib), Err(FirmwareError::OtherPort { port: 1, .. })));
    assert!(matches!(persist(&mut *function(&single, 0, Ib), Eth), Err(FirmwareError::NoSetting(1))));
    assert!(function(&single, 0, Ib).differences(&[Ib]).unwrap().is_empty());
    assert!(matches!(open(Space(model("connectx6-vf"), None), 0, Ib), Err(FirmwareError::Virtual)));
    assert_eq!(both.counts().flash_writes + single.counts().flash_writes, 0);
}

#[test]
fn a_write_that_is_not_kept_fails_and_a_reset_that_is_not_armed_needs_a_power_cycle() {
    let model = model("connectx4");
    let spoilt = |swap| persist(&mut *open(Space(model.clone(), Some(swap)), 0, Ib).unwrap(), Eth);
    assert!(matches!(spoilt((WRITE_ITEM, WRITE_ITEM ^ 0x300)), Err(FirmwareError::NotKept(1))));
    assert_eq!(spoilt((ARM_RESET, ARM_RESET | 0x0f00_0000)).unwrap(), Reset::PowerCycle);
}

#[test]
fn another_tool_s_semaphores_are_waited_for_and_never_taken() {
    let hold_commands = |model: &Model| {
        [(0xc4, 0xa), (DATA, 77), (ADDRESS, 1 << 31)].into_iter().for_each(|(at, word)| model.write_config(at, word));
        while model.read_config(ADDRESS) != 0 {}
        model.write_config(LOCK, 0);
    };
    std::thread::scope(|scope| {
        for is_gateway in [true, false] {
            scope.spawn(move || {
                let model = model("connectx4");
                let mut firmware = function(&model, 0, Ib);
                model.write_config(LOCK, 77);
                if !is_gateway {
                    hold_commands(&model);
                }
                assert!(matches!(persist(&mut *firmware, Eth), Err(FirmwareError::Locked)));
                // The last word through the gateway was the commands' semaphore.
                assert_eq!(model.read_config(if is_gateway { LOCK } else { DATA }), 77);
                assert!(model.refusals().is_empty(), "{:?}", model.refusals());
            });
        }
    });
}

#[test]
fn tools_at_the_same_time_do_not_disturb_each_other() {
    let model = model("connectx6");
    std::thread::scope(|scope| {
        for number in [0, 1] {
            let model = &model;
            scope.spawn(move || {
                for wanted in [Eth, Ib, Eth] {
                    persist(&mut *function(model, number, Ib), wanted).unwrap();
                }
            });
        }
    });
    assert_eq!((model.counts().flash_writes, model.refusals().len()), (6, 0));
}

#[test]
fn under_our_driver_a_mismatch_is_reported_until_its_cure_has_been_followed() {
    let folder = support::tempdir().unwrap();
    let config = folder.path().join("qpzero.toml");
    fs::write(&config, "[[card]]\nmatch = \"mlx5_0\"\ndriver = \"vfio\"\nports = [\"eth\"]\n").unwrap();
    let config = config.to_str().unwrap();
    let mut served = Served::qpzero(&["up", "--sim", "--card", "mlx5", "--console", "--config", config]);
    let port = |served: &Served, arguments: &[&str]| served.ours(&["port", "--config", config]).args(arguments).run();
    let types = |served: &Served| {
        let report: Value = serde_json::from_str(&port(served, &["show", "--json"]).ok()).unwrap();
        json!(["type", "flash", "supported"].map(|key| &report["cards"][0]["ports"][0][key]))
    };
    served.daemon.wait_for("is ib, not eth");
    served.daemon.wait_for("SUBNET UP");
    let Ran { stderr, .. } = port(&served, &["apply"]).exits(1);
    let cure: Vec<_> = stderr.split('`').nth(1).unwrap().split(' ').skip(2).collect();

    assert!(port(&served, &cure).exits(2).stderr.contains("not confirmed"));
    assert!(port(&served, &[&cure[..], &["--dry-run"]].concat()).ok().contains("would write the flash"));
    assert_eq!(types(&served), json!(["ib", "ib", ["ib", "eth"]]));
    let written = port(&served, &[&cure[..], &["--yes"]].concat()).ok();
    assert!(written.contains("LINK_TYPE_P1 ib -> eth") && written.contains("reboot"), "{written}");
    assert_eq!(types(&served), json!(["ib", "eth", ["ib", "eth"]]));
    assert!(port(&served, &cure).ok().contains("the flash already says eth"));
    assert!(port(&served, &["apply"]).exits(1).stderr.contains("Its flash already says eth: reboot"));
    assert_eq!(served.daemon.output().matches("is loaded").count(), 1);

    served.daemon.type_line("ResetCard");
    served.daemon.wait_for("ports eth");
    assert_eq!(types(&served), json!(["eth", "eth", ["ib", "eth"]]));
    assert_eq!(port(&served, &["apply"]).exits(0).stderr, "");
    served.daemon.stop().ok();
}
