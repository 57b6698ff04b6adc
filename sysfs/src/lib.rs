//! Cards and port types as the operating system shows them.
