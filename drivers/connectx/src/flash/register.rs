//! The headers around a register access, which all these cards share (mstflint 4.22 mtcr_ul_com.c `mreg_send_raw`).

use mad::Layout;

/// The status of an item that was never written.
pub(super) const NOT_STORED: u8 = 8;
const HEADERS_SIZE: usize = 20;

#[derive(Clone, Copy)]
pub(super) enum Method {
    Get = 1,
    Set = 2,
}

mad::layout! {
    /// mtcr_ul/packets_layout.c `OperationTlv_pack` and `reg_tlv_pack`. Lengths are in words.
    struct Headers[HEADERS_SIZE] {
        operation_type: u8 = 0, 5;
        operation_length: u16 = 5, 11;
        status: u8 = 17, 7;
        register: u16 = 32, 16;
        method: u8 = 49, 7;
        class: u8 = 56, 8;
        register_type: u8 = 128, 5;
        register_length: u16 = 133, 11;
    }
}

pub(super) fn request(register: u16, method: Method, content: &[u8]) -> Vec<u8> {
    let headers = Headers::default()
        .with_operation_type(1)
        .with_operation_length(4)
        .with_register(register)
        .with_method(method as u8)
        .with_class(1)
        .with_register_type(3)
        .with_register_length(1 + content.len() as u16 / 4);
    [&headers.0, content].concat()
}

/// The register's content, or the status with which firmware refused.
pub(super) fn answer(mailbox: &[u8]) -> Result<&[u8], u8> {
    match Headers::from_bytes(mailbox).status() {
        0 => Ok(mailbox.get(HEADERS_SIZE..).unwrap_or_default()),
        status => Err(status),
    }
}

/// The statuses that an operator can act on (mtcr_ul_com.c `return_by_reg_status`).
pub(super) fn explain(status: u8) -> &'static str {
    match status {
        0x01 => "busy; try again",
        0x07 | 0x20 => "the card cannot take that value",
        0x21 => "the flash was erased too often; try again after a reboot",
        0x22 => "the stored configuration is corrupt; run mstconfig reset",
        _ => "the firmware may be too old",
    }
}
