//! The Internet checksum (RFC 1071).

/// The ones' complement sum of parts, of which only the last may have an odd length. It is in the wire's byte order.
pub fn sum(parts: &[&[u8]]) -> [u8; 2] {
    let mut total = 0u128;
    for part in parts {
        let (words, rest) = part.as_chunks::<8>();
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        total += words.iter().chain([&last]).map(|word| u128::from(u64::from_ne_bytes(*word))).sum::<u128>();
    }
    while total > 0xffff {
        total = (total & 0xffff) + (total >> 16);
    }
    (total as u16).to_ne_bytes()
}

/// What goes into a checksum field that was zero. It is zero for parts whose checksum is right.
pub fn of(parts: &[&[u8]]) -> [u8; 2] {
    sum(parts).map(|byte| !byte)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_example_of_rfc_1071_adds_up() {
        assert_eq!(super::sum(&[&[0x00, 0x01], &[0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]]), [0xdd, 0xf2]);
        assert_eq!(super::of(&[&[0xff; 9]]), [0x00, 0xff]);
    }
}
