//! PCI configuration space. Offsets are those of Linux's include/uapi/linux/pci_regs.h.

pub(crate) const CONFIG_SIZE: usize = 4096;
/// Where the vendor-specific capability lies, if there is one.
pub(crate) const GATEWAY: usize = 0xc0;

/// How a family of cards presents itself on the bus.
pub(crate) struct Shape {
    pub class: u32,
    /// The size of BAR 0.
    pub registers: usize,
    pub prefetchable: bool,
    /// The size of BAR 2, or zero without one.
    pub doorbells: usize,
    pub vectors: usize,
    /// The MSI-X table and, a page later, its pending bits, in BAR 0.
    pub msix_table: usize,
    pub gateway: bool,
    /// Whether a register can be read by the byte.
    pub narrow_reads: bool,
    /// The words of a UAR page that are never zero in a send doorbell, and in one that arms a CQ.
    pub send_words: &'static [usize],
    pub arm_words: &'static [usize],
}

impl Shape {
    /// Zero for a BAR that does not exist.
    pub fn bar_size(&self, index: u8) -> usize {
        match index {
            0 => self.registers,
            2 => self.doorbells,
            _ => 0,
        }
    }
}

const COMMAND: usize = 0x04;
const BAR0: usize = 0x10;
const BAR2: usize = 0x18;
const POWER: usize = 0x40;
const EXPRESS: usize = 0x60;
const DEVICE_CONTROL: usize = EXPRESS + 0x08;
const MSIX: usize = 0x9c;

const MEMORY_ENABLE: u32 = 1 << 1;
const BUS_MASTER: u32 = 1 << 2;
const PIN_DISABLE: u32 = 1 << 10;
const PIN_ASSERTED: u32 = 1 << 19;
const FUNCTION_RESET: u32 = 1 << 15;
const MSIX_ENABLE: u32 = 1 << 31;

/// The conventional 256 bytes; the extended space reads as zero.
pub(crate) struct Config {
    words: [u32; 64],
    shape: &'static Shape,
}

impl Config {
    /// As after power-on, with nothing assigned or enabled.
    pub fn new(shape: &'static Shape, device_id: u16) -> Self {
        let mut config = Self { words: [0; 64], shape };
        let gateway = if shape.gateway { GATEWAY as u32 } else { 0 };
        for (offset, value) in [
            (0x00, u32::from(device_id) << 16 | 0x15b3),
            (COMMAND, 1 << 20), // There is a capability list.
            (0x08, shape.class << 8),
            (BAR0, 0x4 | u32::from(shape.prefetchable) << 3),
            (BAR2, if shape.doorbells == 0 { 0 } else { 0xc }),
            (0x2c, 0x0050_15b3),
            (0x34, POWER as u32),
            (0x3c, 0x100), // INTA.
            (POWER, 0x0003_0001 | (MSIX as u32) << 8),
            (POWER + 4, 1 << 3), // Leaving D3 is not a reset.
            (MSIX, (shape.vectors as u32 - 1) << 16 | (EXPRESS as u32) << 8 | 0x11),
            (MSIX + 4, shape.msix_table as u32),
            (MSIX + 8, shape.msix_table as u32 + 0x1000),
            (GATEWAY, if shape.gateway { 0x0018_0009 } else { 0 }),
            (EXPRESS, 0x0002_0010 | gateway << 8),
            (EXPRESS + 0x04, 0x1000_8001), // Function-level reset; payloads of 256 bytes.
            (DEVICE_CONTROL, 0x2000),
            (EXPRESS + 0x0c, 0x83), // 8 GT/s on eight lanes,
            (EXPRESS + 0x10, 0x83 << 16),
            (EXPRESS + 0x2c, 0xe), // and every lower speed.
        ] {
            config.words[offset / 4] = value;
        }
        config
    }

    /// What a host's firmware does at boot, where there is no such host.
    pub fn assign_addresses(&mut self) {
        self.write(BAR0, 0xf800_0000, !0);
        self.write(BAR2, 0xfa00_0000, !0);
    }

    pub fn read(&self, offset: usize) -> u32 {
        self.words.get(offset / 4).copied().unwrap_or(0)
    }

    /// Writes the bits of `mask` in one word, and says whether that asks for a function-level reset.
    pub fn write(&mut self, offset: usize, value: u32, mask: u32) -> bool {
        let writable = match offset {
            COMMAND => 0x0546,
            0x0c | 0x3c => 0xff,
            BAR0 => (self.shape.registers as u32).wrapping_neg(),
            BAR2 => (self.shape.doorbells as u32).wrapping_neg(),
            0x14 => !0,
            0x1c if self.shape.doorbells != 0 => !0,
            0x44 => 0x3,
            DEVICE_CONTROL => 0x7fff,
            0x70 => 0x00cb,
            MSIX => 0xc000_0000,
            _ => return false,
        };
        self.set(offset, writable & mask, value);
        offset == DEVICE_CONTROL && value & mask & FUNCTION_RESET != 0
    }

    fn set(&mut self, offset: usize, mask: u32, value: u32) {
        self.words[offset / 4] = self.words[offset / 4] & !mask | value & mask;
    }

    fn set_flag(&mut self, offset: usize, flag: u32, on: bool) {
        self.set(offset, flag, if on { flag } else { 0 });
    }

    pub fn memory_enabled(&self) -> bool {
        self.read(COMMAND) & MEMORY_ENABLE != 0
    }

    pub fn has_addresses(&self) -> bool {
        let assigned = |bar| self.read(bar) & !0xf | self.read(bar + 4) != 0;
        assigned(BAR0) && (self.shape.doorbells == 0 || assigned(BAR2))
    }

    pub fn bus_master(&self) -> bool {
        self.read(COMMAND) & BUS_MASTER != 0
    }

    /// Memory decoding on and bus mastering off: how a card is handed to a driver, and taken back.
    pub fn hand_over(&mut self) {
        self.set(COMMAND, MEMORY_ENABLE | BUS_MASTER, MEMORY_ENABLE);
    }

    pub fn msix_enabled(&self) -> bool {
        self.read(MSIX) & MSIX_ENABLE != 0
    }

    pub fn enable_msix(&mut self, on: bool) {
        self.set_flag(MSIX, MSIX_ENABLE, on);
    }

    pub fn assert_pin(&mut self, on: bool) {
        self.set_flag(COMMAND, PIN_ASSERTED, on);
    }

    /// Whether the interrupt pin is asserted and allowed to be.
    pub fn pin_active(&self) -> bool {
        self.read(COMMAND) & (PIN_ASSERTED | PIN_DISABLE) == PIN_ASSERTED
    }
}
