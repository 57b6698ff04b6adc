//! The link types in a ConnectX-3's flash, on the adapter model. Stock mstconfig judges both in tests/guest_host.

use cards::{Model, Profile, Setup, StoredType};
use connectx::flash::{Firmware, FirmwareError};
use hw::PciDevice;
use hw::config::ConfigSpace;
use sysfs::PortType::{Auto, Eth, Ib};

const ADDRESS: u16 = 0x58;
const MAPPED_MAILBOX: std::ops::Range<u32> = 0xe0000..0xe0120;

/// How a card may differ from the model.
#[derive(Clone, Copy, PartialEq)]
enum Quirk {
    None,
    NoMappedMailbox,
    /// The address word cannot be read, and writing it starts the access.
    WriteOnlyAddress,
    /// Port 2's item is answered but not stored.
    LosesPort2,
}

struct Space {
    device: Box<dyn PciDevice>,
    quirk: Quirk,
    address: u32,
    data: u32,
    /// The word of the mailbox with the method.
    operation: u32,
}

impl Space {
    fn store(&mut self) {
        let (offset, hidden) =
            (self.address.wrapping_sub(MAPPED_MAILBOX.start), MAPPED_MAILBOX.contains(&self.address));
        if offset == 4 {
            self.operation = self.data;
        }
        if self.quirk == Quirk::LosesPort2 && offset == 24 && self.data >> 16 == 2 && self.operation >> 8 & 0x7f == 2 {
            self.put(MAPPED_MAILBOX.start + 4, self.operation ^ 0x300);
        }
        if !(hidden && self.quirk == Quirk::NoMappedMailbox) {
            self.put(self.address, self.data);
        }
    }

    fn put(&mut self, address: u32, data: u32) {
        self.device.write_config(ADDRESS, &address.to_le_bytes()).unwrap();
        self.device.write_config(ADDRESS + 4, &data.to_le_bytes()).unwrap();
    }
}

impl ConfigSpace for Space {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> hw::Result<()> {
        if offset == ADDRESS {
            let word = if self.quirk == Quirk::WriteOnlyAddress { 0xbada_cce5 } else { self.address };
            data.copy_from_slice(&word.to_le_bytes());
            return Ok(());
        }
        assert_eq!(self.address & 1 == 1, self.quirk == Quirk::WriteOnlyAddress);
        self.device.write_config(ADDRESS, &(self.address & !1).to_le_bytes()).unwrap();
        self.device.read_config(offset, data)
    }

    fn write_config(&mut self, offset: u16, data: &[u8]) -> hw::Result<()> {
        let value = u32::from_le_bytes(data.try_into().unwrap());
        *(if offset == ADDRESS { &mut self.address } else { &mut self.data }) = value;
        let starts =
            if self.quirk == Quirk::WriteOnlyAddress { offset == ADDRESS && value & 1 == 0 } else { offset != ADDRESS };
        // The probe for this quirk writes the read-only hardware id.
        if starts && self.address != 0xf0014 {
            self.store();
        }
        Ok(())
    }
}

fn card(profile: &str, stored_types: [StoredType; 2], quirk: Quirk) -> (Model, Box<dyn Firmware>) {
    let topology = fabric::generate("demo").unwrap();
    let simulator = sim::Simulator::new(&topology, sim::Options::default());
    let setup = Setup { profile: Profile::named(profile).unwrap(), stored_types, ..Setup::default() };
    let model = Model::new(&simulator, simulator.find("host-1").unwrap(), setup).unwrap();
    let space = Space { device: model.open(), quirk, address: 0, data: 0, operation: 0 };
    let card = sysfs::Card { device_id: model.profile().device_id, ..Default::default() };
    (model, connectx::flash::through(Box::new(space), &card).unwrap())
}

fn stored(firmware: &mut Box<dyn Firmware>) -> [sysfs::PortType; 2] {
    [1, 2].map(|port| firmware.link_type(port).unwrap().unwrap())
}

#[test]
fn only_a_difference_is_written() {
    for quirk in [Quirk::None, Quirk::NoMappedMailbox, Quirk::WriteOnlyAddress] {
        let (model, mut firmware) = card("connectx3", [StoredType::Auto, StoredType::Eth], quirk);
        assert_eq!(stored(&mut firmware), [Auto, Eth]);
        let differences = firmware.differences(&[Ib, Eth]).unwrap();
        assert_eq!(model.counts().flash_writes, 0);
        firmware.write(&differences).unwrap();
        assert_eq!((stored(&mut firmware), model.counts().flash_writes), ([Ib, Eth], 1));
        assert!(firmware.differences(&[Ib, Eth]).unwrap().is_empty());
        assert!(model.refusals().is_empty(), "{:?}", model.refusals());
    }
}

#[test]
fn a_write_that_is_not_kept_puts_the_other_port_back() {
    let (_model, mut firmware) = card("connectx3", [StoredType::Eth; 2], Quirk::LosesPort2);
    let differences = firmware.differences(&[Ib, Ib]).unwrap();
    assert!(matches!(firmware.write(&differences), Err(FirmwareError::NotKept(2))));
    assert_eq!(stored(&mut firmware), [Eth, Eth]);
}

#[test]
fn types_that_the_card_cannot_have_are_refused_before_any_write() {
    let (_model, mut unmixed) = card("connectx3-unmixed", [StoredType::Eth; 2], Quirk::None);
    assert!(matches!(unmixed.differences(&[Ib]), Err(FirmwareError::Mixed)));
    assert_eq!(unmixed.differences(&[Ib, Ib]).unwrap().len(), 2);
    let (_model, mut single) = card("connectx3-ib", [StoredType::Auto; 2], Quirk::None);
    assert!(matches!(single.differences(&[Eth, Eth]), Err(FirmwareError::NoSetting(1))));
}
