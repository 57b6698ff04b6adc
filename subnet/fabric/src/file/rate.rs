//! What a file says about a link's rate.

use mad::{Rate, Speed, SpeedCode, Width, number};

/// The rate of a link that the file says nothing about (ibsim, sim.h: `DEFAULT_LINKWIDTH`, `DEFAULT_LINKSPEED`).
pub const DEFAULT_RATE: Rate = Rate::new(Width::X4, Speed::Sdr);

/// Parses a rate such as `4xQDR`, in any case.
pub fn parse_rate(word: &str) -> Option<Rate> {
    Rate::parse(word)
}

/// The speed whose lanes carry this many Gb/s, nominally (`14`) or with their coding (`14.0625`). 10 is QDR.
pub fn speed_of_lane(gbps: &str) -> Option<Speed> {
    let mbps = gbps.parse::<f64>().ok()? * 1000.0;
    Speed::ALL.into_iter().find(|speed| (1.0..1.07).contains(&(mbps / f64::from(speed.lane_mbps()))))
}

/// As much of a rate as one line states.
#[derive(Clone, Copy, Default)]
pub struct StatedRate {
    pub width: Option<Width>,
    pub speed: Option<Speed>,
}

impl StatedRate {
    /// Reads `ibnetdiscover`'s `4xQDR`, in which question marks stand for what it did not know.
    pub fn printed(word: &str) -> Result<Self, String> {
        let (lanes, name) = word.split_once(['x', 'X']).unwrap_or_else(|| ("?", word.trim_start_matches("??")));
        let rate = Self { width: Width::parse(lanes), speed: Speed::parse(name) };
        if rate.width.is_none() && !lanes.starts_with('?') {
            Err(format!("unknown width in \"{word}\"; links are 1x, 2x, 4x, 8x or 12x"))
        } else if rate.speed.is_none() && !name.starts_with('?') {
            Err(format!("unknown speed in \"{word}\"; known: {}", Speed::ALL.map(Speed::name).join(", ")))
        } else {
            Ok(rate)
        }
    }

    /// Fills in from `other` what this leaves open.
    pub fn or(self, other: Self) -> Self {
        Self { width: self.width.or(other.width), speed: self.speed.or(other.speed) }
    }

    pub fn or_rate(self, rate: Rate) -> Rate {
        Rate::new(self.width.unwrap_or(rate.width), self.speed.unwrap_or(rate.speed))
    }
}

/// ibsim's `w=`, `s=` and `e=`. They are PortInfo's bit masks, and a link trains to the best of a
/// mask (ibsim, sim_net.c: `parse_port_opt`, `get_active_linkwidth`).
#[derive(Clone, Copy, Default)]
pub struct Masks {
    width: Option<Width>,
    basic: Option<Speed>,
    /// `Some(None)` turns extended speeds off.
    extended: Option<Option<Speed>>,
}

impl Masks {
    pub fn set_width(&mut self, value: &str) -> Result<(), String> {
        let mask: u8 = number::decimal(value)
            .filter(|mask| (1..=31).contains(mask))
            .ok_or_else(|| format!("bad width \"{value}\"; add up 1 (1x), 2 (4x), 4 (8x), 8 (12x) and 16 (2x)"))?;
        self.width = Width::ALL.into_iter().rfind(|width| width.code() & mask != 0);
        Ok(())
    }

    pub fn set_speed(&mut self, value: &str) -> Result<(), String> {
        let mask: u8 = number::decimal(value)
            .filter(|&mask| mask <= 7)
            .ok_or_else(|| format!("bad speed \"{value}\"; add up 1 (SDR), 2 (DDR) and 4 (QDR)"))?;
        self.basic = best_speed(mask, SpeedCode::Basic).or(Some(Speed::Qdr));
        Ok(())
    }

    pub fn set_extended_speed(&mut self, value: &str) -> Result<(), String> {
        let mask: u8 = number::decimal(value)
            .filter(|&mask| mask <= 15)
            .ok_or_else(|| format!("bad extended speed \"{value}\"; add up 1 (FDR), 2 (EDR), 4 (HDR) and 8 (NDR)"))?;
        self.extended = Some(best_speed(mask, SpeedCode::Extended));
        Ok(())
    }

    /// The rate that these masks give a line whose comment says `printed`.
    ///
    /// `ibnetdiscover -f` reports the basic speed field as `s=` even while a faster, extended speed
    /// is active. In such a `report`, `s=` says nothing against that speed.
    pub fn over(self, printed: StatedRate, report: bool) -> StatedRate {
        let faster = printed.speed.filter(|&speed| speed > Speed::Qdr);
        let speed = match self.extended {
            Some(Some(extended)) => Some(extended),
            Some(None) => self.basic.or(printed.speed.map(|speed| speed.min(Speed::Fdr10))),
            None if report && faster.is_some() => faster,
            None => self.basic.or(printed.speed),
        };
        StatedRate { width: self.width.or(printed.width), speed }
    }
}

fn best_speed(mask: u8, field: fn(u8) -> SpeedCode) -> Option<Speed> {
    Speed::from_code(field(1 << mask.checked_ilog2()?))
}
