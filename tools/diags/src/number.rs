//! Numbers as the stock tools read them, with C's `strtoull` in base 0.

/// The number that `text` starts with (`0x` is hexadecimal, a leading `0` octal), and what follows it.
fn split(text: &str) -> Option<(u64, &str)> {
    let text = text.trim_start();
    let text = text.strip_prefix('+').unwrap_or(text);
    let hexadecimal = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    let (digits, radix) = match hexadecimal {
        Some(digits) => (digits, 16),
        None => (text, if text.starts_with('0') { 8 } else { 10 }),
    };
    let end = digits.find(|c: char| !c.is_digit(radix)).unwrap_or(digits.len());
    Some((u64::from_str_radix(&digits[..end], radix).ok()?, &digits[end..]))
}

/// The leading number, or zero: what a stock tool makes of an argument that it does not check.
pub fn leading(text: &str) -> u64 {
    split(text).map_or(0, |(value, _)| value)
}

/// The whole of `text` as a number that fits `T`. It also serves as a parser of flags.
pub fn whole<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    match split(text) {
        Some((value, "")) => value.try_into().map_err(|_| format!("{text:?} is too large")),
        _ => Err(format!("{text:?} is not a number")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bases_are_those_of_c() {
        let read = ["17", "0x11", "021", " 17,4", "0", "", "x", "09"].map(leading);
        assert_eq!(read, [17, 17, 17, 17, 0, 0, 0, 0]);
        assert_eq!(whole::<u8>("0xff"), Ok(255));
        assert!(["256", "1x", "", "-1", "0x"].iter().all(|text| whole::<u8>(text).is_err()));
    }
}
