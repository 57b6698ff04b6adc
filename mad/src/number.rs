//! Numbers as people type them and as files hold them. `0x` always means hexadecimal.

/// The number that `text` starts with, and what follows it. Without `0x` its digits are in `radix`.
fn split(text: &str, radix: u32) -> Option<(u64, &str)> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let hexadecimal = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    let (digits, radix) = hexadecimal.map_or((text, radix), |digits| (digits, 16));
    let end = digits.find(|c: char| !c.is_digit(radix)).unwrap_or(digits.len());
    Some((u64::from_str_radix(&digits[..end], radix).ok()?, &digits[end..]))
}

fn all_of(found: Option<(u64, &str)>) -> Option<u64> {
    found.and_then(|(value, rest)| rest.is_empty().then_some(value))
}

/// A word that is a number, decimal unless it says otherwise, and fits `T`.
pub fn decimal<T: TryFrom<u64>>(word: &str) -> Option<T> {
    all_of(split(word, 10))?.try_into().ok()
}

/// The same at the start of a text such as `4: ACTIVE`.
pub fn leading_decimal<T: TryFrom<u64>>(text: &str) -> Option<T> {
    split(text, 10)?.0.try_into().ok()
}

/// A word that is a hexadecimal number, with or without `0x`.
pub fn hexadecimal(word: &str) -> Option<u64> {
    all_of(split(word, 16))
}

/// Numbers as the stock tools read them, with C's `strtoull` in base 0: a leading `0` means octal.
pub mod stock {
    fn split(text: &str) -> Option<(u64, &str)> {
        let text = text.trim_start();
        super::split(text, if text.trim_start_matches('+').starts_with('0') { 8 } else { 10 })
    }

    /// The leading number, or zero: what a stock tool makes of an argument that it does not check.
    pub fn leading(text: &str) -> u64 {
        split(text).map_or(0, |(value, _)| value)
    }

    /// The whole of `text` as a number that fits `T`. It also serves as a parser of flags.
    pub fn whole<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
        let value = super::all_of(split(text)).ok_or_else(|| format!("{text:?} is not a number"))?;
        value.try_into().map_err(|_| format!("{text:?} is too large"))
    }
}

#[cfg(test)]
mod tests {
    use super::stock::{leading, whole};
    use super::*;

    #[test]
    fn bases_are_those_of_c() {
        let read = ["17", "0x11", "021", " 17,4", "0", "", "x", "09"].map(leading);
        assert_eq!(read, [17, 17, 17, 17, 0, 0, 0, 0]);
        assert_eq!(whole::<u8>("0xff"), Ok(255));
        assert!(["256", "1x", "", "-1", "0x"].iter().all(|text| whole::<u8>(text).is_err()));
    }

    #[test]
    fn elsewhere_a_leading_zero_means_nothing() {
        assert_eq!(["021", "0X15", "+21", "21:", "256"].map(decimal::<u8>), [Some(21), Some(21), Some(21), None, None]);
        assert_eq!(leading_decimal::<u8>("04: ACTIVE"), Some(4));
        assert_eq!(["1f", "0x1f", "0x+1f", ""].map(hexadecimal), [Some(31), Some(31), None, None]);
    }
}
